"""Each bound, in a world where the promise is just untrue. A sound method rarely says otherwise; a naive one often."""

import math
from dataclasses import replace

import numpy as np
import pytest

from demur.certify.evidence import STAKES, Wagers, gather
from demur.certify.outcome import examine_question
from demur.certify.promises import Outcomes, Target
from demur.certify.thresholds import certify
from demur.schema import Guarantee
from demur.tasks import ClassTask

DRAWS, CONFIDENCE, ALLOWED = 300, 0.9, 0.1
FEW_DRAWS = 100  # for a control whose effect is large, never for a bound


def outcomes(rng, chance, truth, units=None):
    """All have one score, so that the only question is whether to certify."""
    count = len(truth)
    units = np.arange(count) if units is None else units
    return Outcomes(np.zeros(count), np.ones(count, bool), truth ^ (rng.random(count) < chance), truth, units)


def slides(rng, patients, bad_share, cells=40):
    """Most slides are read perfectly. On a badly stained one, half the cells are wrong."""
    units = np.repeat(np.arange(patients), cells)
    is_bad = rng.random(patients) < bad_share
    return outcomes(rng, 0.5 * is_bad[units], rng.integers(0, 2, len(units)), units)


def certified(world, target, alter=lambda found: found, draws=DRAWS):
    """The share of draws that get a certificate. With one score there is nothing to tune, so a few images do."""
    rng = np.random.default_rng(0)
    tuning = alter(world(rng)).among(np.arange(50))
    return np.mean([certify(tuning, alter(world(rng)), target) is not None for _ in range(draws)])


def as_independent(found):
    return replace(found, units=np.arange(len(found)))


def shown_with_a_design_effect(found, rate):
    """The usual correction: shrink the sample by its estimated clustering, then test as if independent."""
    shares = found.wrong.reshape(found.unit_count, -1).mean(1)
    seen = shares.mean()
    effective = min(len(found), seen * (1 - seen) / shares.var() * len(shares)) if seen else len(found)
    return seen + 1.28 * math.sqrt(rate * (1 - rate) / effective) < rate


@pytest.mark.parametrize("promise", [{"max_error": 0.02}, {"max_miss": {1: 0.02}}, {"max_false": {1: 0.02}}], ids=str)
def test_by_patient(promise):
    target = Target(**{"max_error": 0.5, "confidence": CONFIDENCE} | promise)

    def world(rng):
        return slides(rng, 130, 0.042, cells=12)

    assert certified(world, target) <= ALLOWED
    assert certified(world, replace(target, every_image=True)) <= ALLOWED
    assert certified(world, target, as_independent) > 1.3 * ALLOWED


def test_a_design_effect_is_no_substitute():
    rng, target = np.random.default_rng(0), Target(0.02, CONFIDENCE, every_image=True)
    assert certified(lambda rng: slides(rng, 20, 0.042), target) == 0
    assert sum(shown_with_a_design_effect(slides(rng, 20, 0.042), 0.02) for _ in range(DRAWS)) > 0.3 * DRAWS


def test_every_image_proves_more_than_one_of_each_patient():
    def world(rng):
        return outcomes(rng, 0.02, rng.integers(0, 2, 3000), np.repeat(np.arange(100), 30))

    assert certified(world, Target(0.06, CONFIDENCE, every_image=True), draws=FEW_DRAWS) > 0.95
    assert certified(world, Target(0.06, CONFIDENCE), draws=FEW_DRAWS) < 0.75


@pytest.mark.parametrize("cells", [1, 6])
def test_at_a_stated_prevalence(cells):
    def world(false_alarms):
        def draw(rng):
            units = np.repeat(np.arange(600), cells)
            truth = rng.integers(0, 2, len(units))
            is_hard = (rng.random(600) < false_alarms)[units]
            return outcomes(rng, is_hard & (truth == 0), truth, units)

        return draw

    # At 10% prevalence, 3% false alarms make 0.027 / 0.127 = 21% of the positive answers false.
    target = Target(0.5, CONFIDENCE, max_false={1: 0.2}, mix=np.array([0.9, 0.1]), every_image=cells > 1)
    assert certified(world(0.03), target) <= ALLOWED
    assert certified(world(0.03), replace(target, mix=None), draws=FEW_DRAWS) > 0.9
    assert certified(world(0.001), target, draws=FEW_DRAWS) > 0.7


def test_wagers_match_a_plain_gambler():
    trials, failures, rate = [1, 0.5, 0.8, 1] * 20, [0, 0, 0.1, 0] * 20, 0.1
    wealths = [
        math.prod(
            1 + stake * (rate * tried - failed) / (1 - rate) for tried, failed in zip(trials, failures, strict=True)
        )
        for stake in STAKES
    ]
    assert Wagers(rate, np.array([trials]), np.array([failures])).p_kept() == pytest.approx(len(STAKES) / sum(wealths))


def test_weights_give_the_rate_at_the_stated_mix():
    truth = np.array([0] * 10 + [1] * 40)
    found = outcomes(np.random.default_rng(0), np.isin(np.arange(50), [0, 10, 11]), truth)
    [seen] = gather(found, np.zeros(1), Target(0.1, 0.9, mix=np.array([0.9, 0.1])))
    assert seen.failures / seen.trials == pytest.approx([0.9 * 1 / 10 + 0.1 * 2 / 40])


def examine_guarantee(found, threshold, guarantee, labels, *, every_image):
    [question] = ClassTask(tuple(labels)).questions(guarantee)
    return examine_question(found, threshold, question, every_image=every_image)


@pytest.mark.parametrize(("bad_share", "false_outcome"), [(0.042, "kept"), (0.04, "broken")])
def test_an_outcome_by_patient_is_rarely_false(bad_share, false_outcome):
    rng, guarantee = np.random.default_rng(0), Guarantee(max_error=0.02, confidence=CONFIDENCE)
    draws = [slides(rng, 150, bad_share) for _ in range(DRAWS)]

    def false_outcomes(samples, every_image):
        found = (examine_guarantee(each, 0, guarantee, "ab", every_image=every_image) for each in samples)
        return np.mean([examination.outcome == false_outcome for examination in found])

    assert false_outcomes(draws, True) <= ALLOWED
    assert false_outcomes(map(as_independent, draws[:FEW_DRAWS]), False) > 2 * ALLOWED


@pytest.mark.parametrize(("of_b", "wrong"), [(10, 3), (1040, 150)])
def test_another_mix_is_weighted_back_before_a_promise_is_called_kept(of_b, wrong):
    found = outcomes(np.random.default_rng(0), np.arange(4000) < wrong, (np.arange(4000) < of_b).astype(int))
    guarantee = Guarantee(max_error=0.05, confidence=0.95, mix={"a": 0.5, "b": 0.5})
    assert examine_guarantee(found, 0, guarantee, "ab", every_image=False).outcome == "inconclusive"


def test_a_class_that_was_said_never_to_occur_bars_kept():
    truth = np.arange(1000) % 2
    guarantee = Guarantee(max_error=0.03, confidence=0.95, mix={"a": 1, "b": 0}, prevalence={"b": 0})
    examination = examine_guarantee(
        outcomes(np.random.default_rng(0), truth, truth), 0, guarantee, "ab", every_image=False
    )
    assert (examination.outcome, examination.obstacles) == (
        "inconclusive",
        ["It assumes that b never occurs, but it does here."],
    )
