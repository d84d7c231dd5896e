import math
from dataclasses import replace

import numpy as np
import pytest

from demur.certify.advice import explain_failure, least_units
from demur.certify.evidence import Tally
from demur.certify.promises import Outcomes, Target
from demur.certify.thresholds import certify, fixed_sequences
from demur.triage.policy import Policy

DRAWS = 400
GRID = np.linspace(0, 1, 20_001)
# The chance of an error at each score, for scores that are uniform from 0 to 1.
WORLDS = {
    "rising": lambda score: 0.3 * score**3,
    "barely rising": lambda score: 0.04 + 0.03 * score,
    "with confident mistakes": lambda score: np.where(score < 0.03, 0.3, 0.4 * score**4),
}


def outcomes(scores, wrong, truth=0, units=None):
    """Of two classes, all familiar."""
    truth, units = np.broadcast_to(truth, len(scores)), np.arange(len(scores)) if units is None else units
    return Outcomes(scores, np.ones(len(scores), bool), truth ^ wrong, truth, units)


def draw(rng, count, chance, ties=None):
    scores = rng.random(count)
    wrong = rng.random(count) < chance(scores)
    return outcomes(np.ceil(scores * ties) / ties if ties else scores, wrong)


def true_risks(chance, thresholds):
    risk_up_to = chance(GRID).cumsum() / np.arange(1, len(GRID) + 1)
    return risk_up_to[np.searchsorted(GRID, thresholds, side="right") - 1]


def naive_threshold(found, max_error):
    order = found.scores.argsort()
    passing = found.wrong[order].cumsum() / np.arange(1, len(found) + 1) <= max_error
    return found.scores[order][passing].max(initial=0)


@pytest.mark.parametrize("ties", [None, 40])
@pytest.mark.parametrize("world", WORLDS)
def test_the_promise_is_rarely_broken_and_the_naive_one_often(world, ties):
    rng, chance, target = np.random.default_rng(0), WORLDS[world], Target(max_error=0.05, confidence=0.9)
    certified, naive = [], []
    for _ in range(DRAWS):
        tuning, certifying = draw(rng, 400, chance, ties), draw(rng, 1000, chance, ties)
        certified.append(certify(tuning, certifying, target))
        naive.append(naive_threshold(certifying, target.max_error))
    found = [threshold for threshold in certified if threshold is not None]

    assert sum(true_risks(chance, found) > 0.05) <= 0.1 * DRAWS
    assert sum(true_risks(chance, naive) > 0.05) > 0.4 * DRAWS
    if world != "barely rising":  # and it is no use to keep a promise by answering nothing
        assert len(found) > 0.9 * DRAWS
        assert np.median(found) > 0.7


def test_a_rare_class_is_guarded_only_when_asked():
    def world(rng, count):
        truth, scores = (rng.random(count) < 0.05).astype(int), rng.random(count)
        return outcomes(scores, (truth == 1) & (rng.random(count) < scores), truth)

    rng, pooled, guarded = np.random.default_rng(0), [], []
    for _ in range(100):
        tuning, certifying = world(rng, 1000), world(rng, 3000)
        pooled.append(certify(tuning, certifying, Target(0.05, 0.9)) ** 2 / 2)  # the true miss rate
        guarded.append((certify(tuning, certifying, Target(0.05, 0.9, {1: 0.1})) or 0) ** 2 / 2)
    assert min(pooled) > 0.4
    assert sum(rate > 0.1 for rate in guarded) <= 10
    assert np.median(guarded) > 0.03


def flawless(count):
    return outcomes(np.zeros(count), np.zeros(count, bool))


def test_299_flawless_images_are_the_least():
    target = Target(0.01, 0.95)
    assert least_units(0.01, 0.95) == 299
    assert certify(flawless(100), flawless(299), target) == 0
    assert certify(flawless(100), flawless(298), target) is None
    advice = explain_failure(flawless(100), flawless(200), target, ["a"], "image")
    assert "about 99 more" in advice
    assert "--max-error 0.015" in advice


def test_unfamiliar_images_are_not_counted_as_answered():
    found = flawless(400)
    assert certify(found, replace(found, familiar=np.arange(400) < 298), Target(0.01, 0.95)) is None


def test_images_are_answered_by_the_rule_that_serves():
    scores, thresholds = np.array([0, 0.1, np.nextafter(0.1, 1), 0.5, np.inf, np.nan]), np.array([0, 0.1, 0.5, 9])
    served = [~Policy(threshold=threshold).uncertain(scores) for threshold in thresholds]
    assert np.array_equal(outcomes(scores, np.zeros(6, bool)).answered(thresholds), served)


def test_p_values_are_binomial_tails():
    trials, failures = [0, 10, 299, 1000], [0, 3, 0, 7]
    tails = [
        sum(math.comb(n, i) * 0.01**i * 0.99 ** (n - i) for i in range(k + 1))
        for n, k in zip(trials, failures, strict=True)
    ]
    assert Tally(0.01, np.array(trials), np.array(failures)).p_kept() == pytest.approx(tails)


def test_a_sequence_stops_at_its_first_failure_and_passes_its_level_on():
    p_values = np.array([0, 0.01, 0.03, 0, 0.02, 0.03, 0.05, 0])
    assert fixed_sequences(p_values, (1, 4, 5), 0.06).tolist() == [False, True, False, False, True, True, False, False]


def test_errors_hidden_in_a_few_large_groups_block_the_certificate():
    every = outcomes(np.zeros(1000), np.arange(1000) >= 900, units=np.arange(1000).clip(max=599))
    assert certify(flawless(100), every.among(np.arange(600)), Target(0.01, 0.95)) == 0
    assert certify(flawless(100), every, Target(0.01, 0.95)) is None


def test_a_refusal_gives_the_count_behind_its_best_rate_and_owns_up_to_few_answers():
    scores = np.linspace(0, 1, 200)
    images = outcomes(scores, wrong=scores > 0.05)
    said = explain_failure(images, images, Target(0.1, 0.95), ["a", "b"], "image")
    assert "At best, 0.0% of the answers were wrong: 0 of 10." in said
    assert "only 10 of 200 images answered. Of all of them, the model gets 95.0% wrong" in said
