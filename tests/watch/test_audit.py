import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from demur.schema import Guarantee
from demur.watch.audit import Audit, Terms, to_blame
from demur.watch.sequential import SUDDEN_ODDS_RATIOS, Cusum, Units
from demur.watch.tally import Drawn

ONE_PERCENT = Guarantee(max_error=0.01, confidence=0.95)
BY_PATIENT = ONE_PERCENT.model_copy(update={"per_group": True})


def alarm(failures):
    return Cusum.of(np.ones(len(failures)), failures, 0.01).evidence >= 1


def audit(sample, guarantee=ONE_PERCENT):
    terms = Terms.of(guarantee, "ab")
    return Audit(terms, terms.tally(sample))


def drawn(verdict="a", *, label="a", case=None, confident=True, reviewed=True, **more):
    return Drawn(case, label, confident, reviewed, verdict, **more)


def slides(count, size):
    return [drawn(case=number) for number in range(count) for _ in range(size)]


def test_a_kept_promise_rarely_raises_the_alarm_though_peeking_at_a_binomial_test_would():
    runs = np.random.default_rng(0).random((100, 5000)) < 0.01
    peeking = binom.sf(runs.cumsum(1) - 1, np.arange(1, 5001), 0.01).min(1) < 0.05
    assert sum(map(alarm, runs)) <= 4
    assert peeking.sum() > 25


def test_ten_percent_wrong_is_caught_within_200_verdicts_after_a_long_clean_run():
    rng = np.random.default_rng(0)
    runs = rng.random((200, 20_200)) < np.repeat([0.004, 0.1], [20_000, 200])
    assert sum(map(alarm, runs)) >= 0.95 * len(runs)
    assert (runs.mean(1) < 0.01).all()  # the overall rate shows nothing


def test_each_bound_holds_at_all_times_at_once():
    runs, sizes = (np.random.default_rng(0).random((300, 3000)) < 0.02).cumsum(1), np.arange(1, 3001)
    too_low = too_high = 0
    for run in runs:
        course = [Units([(1, 0, size - run[size - 1]), (1, 1, run[size - 1])]) for size in sizes[49::100]]
        too_low += any(units.against_as_high_as(0.02) >= math.log(100) for units in course)
        too_high += any(units.against_as_low_as(0.02, 0.02) >= math.log(100) for units in course)
    assert max(too_low, too_high) <= 5
    assert (binom.sf(runs - 1, sizes, 0.02) < 0.01).any(1).sum() > 15  # an exact bound, looked at after each verdict


def test_for_single_images_the_alarm_is_the_cusum_of_likelihood_ratios():
    failures, best = [0, 0, 1, 0, 1, 1, 0, 0], 0
    for ratio in SUDDEN_ODDS_RATIOS.ravel():
        worse, wealth = 0.01 * ratio / (0.99 + 0.01 * ratio), 1
        for failed in failures:
            wealth = max(1, wealth * (worse / 0.01 if failed else (1 - worse) / 0.99))
        best = max(best, wealth)
    assert Cusum.of(np.ones(8), np.array(failures), 0.01).evidence == pytest.approx(math.log(best, 100_000))


@pytest.mark.parametrize("unresolved", [drawn(None), drawn(None, reviewed=False)], ids=["cannot tell", "never"])
def test_missing_verdicts_never_flatter(unresolved):
    assert audit([drawn()] * 1900).conclusion == "kept"
    assert audit(([drawn()] * 19 + [unresolved]) * 100).conclusion == "inconclusive"
    assert audit(([drawn()] * 9 + [drawn("b")] + [unresolved] * 200) * 15).conclusion == "broken"


def test_errors_bar_kept_only_while_they_are_recent():
    assert audit([drawn("b")] * 2 + [drawn()] * 1300).conclusion == "kept"
    late = audit([drawn()] * 5000 + [drawn("b")] * 2)
    assert (late.conclusion, late.tests[0].bounds[1] < 0.01) == ("inconclusive", True)


def test_each_promise_is_tested_on_its_own_images():
    guarantee = Guarantee(max_error=0.2, confidence=0.95, max_miss={"b": 0.02}, max_false={"b": 0.02})
    block = [drawn()] * 20 + [drawn("b"), drawn("b", label="b"), drawn("b", confident=False)]
    assert [
        (each.judged, each.errors, each.conclusion) for each in audit(block * 20, guarantee).report(1).promises
    ] == [
        (440, 20, "kept"),
        (60, 20, "broken"),
        (20, 0, "inconclusive"),
    ]


@pytest.mark.parametrize("guarantee", [ONE_PERCENT, BY_PATIENT], ids=["by image", "by patient"])
@pytest.mark.parametrize("wrong", [4, 40])
def test_one_bad_slide_breaks_no_promise_though_as_many_errors_in_several_do(guarantee, wrong):
    one, several = [drawn("b", case="bad")] * wrong, [drawn("b", case=f"bad {number}") for number in range(wrong)]
    assert audit(slides(50, 10) + one, guarantee).conclusion == "inconclusive"
    assert audit(one + slides(50, 10), guarantee).conclusion == "inconclusive"
    assert audit(slides(50, 10) + several, guarantee).conclusion == "broken"


def test_neither_a_few_large_slides_nor_many_small_ones_around_a_bad_one_show_it_kept():
    assert audit(slides(600, 5)).conclusion == "kept"
    assert audit(slides(10, 300)).conclusion == "inconclusive"
    one_bad = [drawn("b", case="bad")] * 25
    assert audit(one_bad[:1] + slides(3000, 1)).conclusion == "kept"
    assert audit(one_bad + slides(3000, 1)).conclusion == "inconclusive"


def test_a_promise_by_patient_is_not_shown_by_images_of_unknown_patients():
    assert audit([drawn()] * 2000, BY_PATIENT).conclusion == "inconclusive"
    assert audit(slides(2000, 1), BY_PATIENT).conclusion == "kept"


def test_an_error_that_a_first_reader_missed_stands_for_those_that_were_not_read_again():
    found, clean = [drawn("b")] + [drawn()] * 500, [drawn()] * 500
    assert audit(found * 6).conclusion == "kept"
    assert audit([replace(found[0], recheck_chance=0.1), *clean] * 6).conclusion == "inconclusive"


def test_the_forecast_comes_true_if_the_verdicts_go_on_as_they_were():
    block = [drawn()] * 150 + [drawn("b")] + [drawn()] * 149
    needed = audit(block).verdicts_needed
    assert audit(block * math.ceil(1 + needed / 300)).conclusion == "kept"
    assert audit(block * math.floor(needed / 300)).conclusion == "inconclusive"
    assert audit(block + [drawn("b", case="bad")] * 3).verdicts_needed is None
    assert audit(([drawn()] * 49 + [drawn(None)]) * 10).verdicts_needed is None
    assert 0 < audit([drawn()] * 3000 + [drawn("b")] * 2).verdicts_needed <= 100


def test_a_source_is_blamed_for_its_own_audit_or_for_tipping_the_pool():
    good, doubtful, bad = ([drawn()] * 300 + [drawn("b")] * errors for errors in (0, 3, 4))
    assert to_blame(audit(good), {"a": audit(good), "b": audit(doubtful)}) is None
    assert to_blame(audit(good), {"a": audit(good), "b": audit(bad)}) == "b"
    assert to_blame(audit(bad), {"a": audit(good), "b": audit(doubtful)}) == "b"
    assert to_blame(audit(bad), {"a": audit(good), "b": audit(good)}) is None
