"""Each bound, in a world where the promise is just untrue. A sound method rarely says otherwise; a naive one often."""

import math
from dataclasses import replace

import numpy as np
import pytest

from demur.schema import Guarantee
from demur.triage.certify import certify
from demur.triage.evidence import STAKES, Wagers, gather
from demur.triage.outcome import examine_guarantee
from demur.triage.promises import Outcomes, Target

DRAWS, CONFIDENCE, ALLOWED = 300, 0.9, 30


def cases(rng, chance, truth, units=None):
    """All have one score, so that the only question is whether to certify."""
    count = len(truth)
    units = np.arange(count) if units is None else units
    return Outcomes(np.zeros(count), np.ones(count, bool), truth ^ (rng.random(count) < chance), truth, units)


def slides(rng, patients, bad_share, cells=40):
    """Most slides are read perfectly. On a badly stained one, half the cells are wrong."""
    units = np.repeat(np.arange(patients), cells)
    is_bad = rng.random(patients) < bad_share
    return cases(rng, 0.5 * is_bad[units], rng.integers(0, 2, len(units)), units)


def certified(world, target, alter=lambda found: found):
    rng = np.random.default_rng(0)
    return sum(certify(alter(world(rng)), alter(world(rng)), target) is not None for _ in range(DRAWS))


def as_independent(found):
    return replace(found, units=np.arange(len(found)))


def shown_with_a_design_effect(found, rate):
    """The usual correction: shrink the sample by its estimated clustering, then test as if independent."""
    shares = found.wrong.reshape(found.unit_count, -1).mean(1)
    seen = shares.mean()
    effective = min(len(found), seen * (1 - seen) / shares.var() * len(shares)) if seen else len(found)
    return seen + 1.28 * math.sqrt(rate * (1 - rate) / effective) < rate


@pytest.mark.parametrize("every_image", [True, False])
@pytest.mark.parametrize("promise", [{"max_error": 0.02}, {"max_miss": {1: 0.02}}, {"max_false": {1: 0.02}}], ids=str)
def test_by_patient(promise, every_image):
    target = Target(**{"max_error": 0.5, "confidence": CONFIDENCE, "every_image": every_image} | promise)

    def world(rng):
        return slides(rng, 130, 0.042, cells=12)

    assert certified(world, target) <= ALLOWED
    assert certified(world, replace(target, every_image=False), as_independent) > 1.3 * ALLOWED


def test_a_design_effect_is_no_substitute():
    rng, target = np.random.default_rng(0), Target(0.02, CONFIDENCE, every_image=True)
    assert certified(lambda rng: slides(rng, 20, 0.042), target) == 0
    assert sum(shown_with_a_design_effect(slides(rng, 20, 0.042), 0.02) for _ in range(DRAWS)) > 0.3 * DRAWS


def test_every_image_proves_more_than_one_of_each_patient():
    def world(rng):
        return cases(rng, 0.02, rng.integers(0, 2, 3000), np.repeat(np.arange(100), 30))

    assert certified(world, Target(0.06, CONFIDENCE, every_image=True)) > 0.95 * DRAWS
    assert certified(world, Target(0.06, CONFIDENCE)) < 0.75 * DRAWS


@pytest.mark.parametrize("cells", [1, 6])
def test_at_a_stated_prevalence(cells):
    def world(false_alarms):
        def draw(rng):
            units = np.repeat(np.arange(600), cells)
            truth = rng.integers(0, 2, len(units))
            is_hard = (rng.random(600) < false_alarms)[units]
            return cases(rng, is_hard & (truth == 0), truth, units)

        return draw

    # At 10% prevalence, 3% false alarms make 0.027 / 0.127 = 21% of the positive answers false.
    target = Target(0.5, CONFIDENCE, max_false={1: 0.2}, mix=np.array([0.9, 0.1]), every_image=cells > 1)
    assert certified(world(0.03), target) <= ALLOWED
    assert certified(world(0.03), replace(target, mix=None)) > 0.9 * DRAWS
    assert certified(world(0.001), target) > 0.7 * DRAWS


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
    found = cases(np.random.default_rng(0), np.isin(np.arange(50), [0, 10, 11]), truth)
    [seen] = gather(found, np.zeros(1), Target(0.1, 0.9, mix=np.array([0.9, 0.1])))
    assert seen.failures / seen.trials == pytest.approx([0.9 * 1 / 10 + 0.1 * 2 / 40])


@pytest.mark.parametrize(("bad_share", "false_outcome"), [(0.042, "kept"), (0.04, "broken")])
def test_a_verdict_by_patient_is_rarely_false(bad_share, false_outcome):
    rng, guarantee = np.random.default_rng(0), Guarantee(max_error=0.02, confidence=CONFIDENCE)
    draws = [slides(rng, 150, bad_share) for _ in range(DRAWS)]

    def false_verdicts(alter, every_image):
        found = (examine_guarantee(alter(each), 0, guarantee, "ab", every_image=every_image) for each in draws)
        return sum(finding.outcome == false_outcome for finding in found)

    assert false_verdicts(lambda each: each, True) <= ALLOWED
    assert false_verdicts(as_independent, False) > 2 * ALLOWED


@pytest.mark.parametrize(("of_b", "wrong"), [(10, 3), (1040, 150)])
def test_another_mix_is_weighted_back_before_a_promise_is_called_kept(of_b, wrong):
    found = cases(np.random.default_rng(0), np.arange(4000) < wrong, (np.arange(4000) < of_b).astype(int))
    guarantee = Guarantee(max_error=0.05, confidence=0.95, mix={"a": 0.5, "b": 0.5})
    assert examine_guarantee(found, 0, guarantee, "ab", every_image=False).outcome == "inconclusive"


def test_a_class_that_was_said_never_to_occur_bars_kept():
    truth = np.arange(1000) % 2
    guarantee = Guarantee(max_error=0.03, confidence=0.95, mix={"a": 1, "b": 0}, prevalence={"b": 0})
    finding = examine_guarantee(cases(np.random.default_rng(0), truth, truth), 0, guarantee, "ab", every_image=False)
    assert (finding.outcome, finding.obstacles) == (
        "inconclusive",
        ["It assumes that b never occurs, but it does here."],
    )
