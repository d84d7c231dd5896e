"""The audit's promises in a simulated laboratory. Each has a control, in which a plainer method fails."""

import numpy as np
import pytest
from benchmarks.laboratory import Device, Laboratory, Scores

from demur.watch.chances import MOST_FOR_A_SMALL_SOURCE, Chance, Tiers, Traffic

SCORES = np.random.default_rng(0).random(1000)
TIERS = Tiers(edges=(0.6, 0.8), mean_boost=1.6)  # steeper than the product's, so that a wrong method shows sooner
NEAR_THE_THRESHOLD, AMONG_THE_SUREST = (Scores(SCORES, np.array([score]), TIERS) for score in (0.95, 0.1))


def how_many(conclusion, scores, error, days, runs, **options):
    """With five times the usual verdicts a day, so that fewer days will do."""
    laboratories = (
        Laboratory(scores, {"main": Device(1, error)}, seed, audit_rate=0.1, labels=2, **options)
        for seed in range(runs)
    )
    return sum(laboratory.until(conclusion, days) is not None for laboratory in laboratories)


def test_readers_who_slip_suspend_a_good_model_only_if_no_one_reads_after_them():
    assert how_many("broken", NEAR_THE_THRESHOLD, 0.005, days=40, runs=20, slip=0.03) == 0
    assert how_many("broken", NEAR_THE_THRESHOLD, 0.005, days=40, runs=20, slip=0.03, second_readers=False) == 20


def test_second_readers_still_catch_a_bad_model_within_300_images():
    assert how_many("broken", NEAR_THE_THRESHOLD, 0.1, days=3, runs=30, slip=0.05) == 30


def test_errors_among_the_surest_answers_are_not_taken_for_kept_as_they_are_without_weights(monkeypatch):
    assert how_many("kept", AMONG_THE_SUREST, 0.0101, days=100, runs=20) <= 1
    monkeypatch.setattr(Chance, "weight", 1)
    assert how_many("kept", AMONG_THE_SUREST, 0.0101, days=100, runs=20) >= 5


def test_whole_cases_that_fail_mislead_it_neither_way_as_they_do_if_cases_are_ignored(monkeypatch):
    def wrong_conclusions():
        options = {"days": 25, "runs": 20, "whole_cases_fail": True, "case_size": 100}
        return [
            how_many(wrong, AMONG_THE_SUREST, error, **options) for wrong, error in [("kept", 0.011), ("broken", 0.009)]
        ]

    assert wrong_conclusions() == [0, 0]
    monkeypatch.setattr("benchmarks.laboratory.count", lambda: iter(lambda: None, 0))  # no image names its case
    assert min(wrong_conclusions()) >= 3


def test_a_small_bad_source_is_out_within_a_month_long_before_the_pool_shows_it():
    devices = {"main": Device(0.95, 0.003), "small": Device(0.05, 0.1)}
    for seed in range(5):
        day = next(day for day in Laboratory(NEAR_THE_THRESHOLD, devices, seed, slip=0.03).days(30) if day.to_take_out)
        assert (day.to_take_out, day.pooled.conclusion) == ("small", "inconclusive")


@pytest.mark.parametrize("rate", [0, 0.02, 0.4, 0.6, 1])
@pytest.mark.parametrize("scores", [SCORES, SCORES.round(), np.zeros(5)], ids=["spread", "tied", "all equal"])
def test_the_chances_come_to_the_audits_rate_and_none_is_below_the_floor(rate, scores):
    chances = [Tiers.of(scores, threshold=1).chance(rate, score) for score in scores]
    assert np.mean([chance.own for chance in chances]) == pytest.approx(rate)
    assert all(rate / 1.5 <= chance.floor <= chance.own <= 1 for chance in chances)


@pytest.mark.parametrize(
    "order", ["a" * 3000 + "b" * 3000, ("a" * 1900 + "b" * 100) * 8, "ab" * 2000, "a" * 900 + "bcdefgh" * 50]
)
def test_small_sources_at_most_double_the_draws_in_whatever_order_they_come(order):
    traffic, rates = Traffic(), []
    for source in order:
        traffic.note(source)
        rates.append(traffic.rate_for(source, 0.01))
    assert 0.01 <= min(rates) <= np.mean(rates) <= 0.02
    assert max(rates) <= 0.01 * MOST_FOR_A_SMALL_SOURCE
    assert (np.mean(rates) < 0.0101) == (order == "ab" * 2000)
