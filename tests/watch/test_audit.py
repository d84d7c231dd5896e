import math
from itertools import chain

import numpy as np
import pytest
from scipy.stats import betabinom, binom

from demur.schema import Guarantee
from demur.watch import audit as auditing
from demur.watch.sequential import ODDS_RATIOS, RUN_LENGTH, Cusum, bounds
from demur.watch.tally import Drawn

ONE_PERCENT = Guarantee(max_error=0.01, confidence=0.95)


def alarm(failures):
    return Cusum.of(np.ones(len(failures)), failures, 0.01).evidence >= 1


def audit(sample, guarantee, labels, rate):
    terms, units = auditing.Terms(guarantee, labels), {}
    for place, each in enumerate(sample):
        units.setdefault(each.case if terms.by_case and each.case else place, []).append(each)
    in_order = list(units.values())
    return auditing.audit(terms, len(units), lambda size: terms.tally([*chain(*in_order[:size])]), rate).report


def drawn(verdict="a", *, label="a", unit=None, confident=True, reviewed=True):
    return Drawn("default", unit, label, confident, reviewed, verdict)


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


def test_the_bounds_hold_at_all_times_at_once():
    rng, looks = np.random.default_rng(0), np.arange(50, 3000, 150)
    runs = (rng.random((300, 3000)) < 0.02).cumsum(1)
    found = np.array([[bounds(n, run[n - 1], 0.01) for n in looks] for run in runs])
    assert ((found[..., 0] > 0.02) | (found[..., 1] < 0.02)).any(1).sum() <= 3
    sizes = np.arange(1, 3001)  # an exact 99% interval, looked at after each verdict
    assert (np.minimum(binom.cdf(runs, sizes, 0.02), binom.sf(runs - 1, sizes, 0.02)) < 0.005).any(1).sum() > 15


def test_the_mathematics_match_plain_versions():
    for edge in bounds(400, 9, 0.01):
        assert betabinom.pmf(9, 400, 1, 50) / binom.pmf(9, 400, edge) == pytest.approx(100, rel=0.01)

    failures, best = [0, 0, 1, 0, 1, 1, 0, 0], 0
    for ratio in ODDS_RATIOS.ravel():
        worse, wealth = 0.01 * ratio / (0.99 + 0.01 * ratio), 1
        for failed in failures:
            wealth = max(1, wealth * (worse / 0.01 if failed else (1 - worse) / 0.99))
            best = max(best, wealth)
    assert Cusum.of(np.ones(8), np.array(failures), 0.01).evidence == pytest.approx(math.log(best, 4 * RUN_LENGTH))


@pytest.mark.parametrize("unresolved", [drawn(None), drawn(None, reviewed=False)], ids=["cannot tell", "never"])
def test_missing_verdicts_never_flatter(unresolved):
    def conclusion(sample):
        return audit(sample, ONE_PERCENT, "ab", 0.02).conclusion

    assert conclusion([drawn()] * 1900) == "kept"
    assert conclusion(([drawn()] * 19 + [unresolved]) * 100) == "inconclusive"
    assert conclusion(([drawn()] * 9 + [drawn("b")] + [unresolved] * 200) * 15) == "broken"


def test_each_promise_is_tested_on_its_own_images():
    guarantee = Guarantee(max_error=0.2, confidence=0.95, max_miss={"b": 0.02}, max_false={"b": 0.02})
    block = [drawn()] * 20 + [drawn("b"), drawn("b", label="b"), drawn("b", confident=False)]
    report = audit(block * 20, guarantee, "ab", 0.02)
    assert [(each.judged, each.errors, each.conclusion) for each in report.promises] == [
        (440, 20, "kept"),
        (60, 20, "broken"),
        (20, 0, "inconclusive"),
    ]


def test_a_promise_by_patient_is_not_broken_by_one_patient():
    sample = [drawn(unit=str(number)) for number in range(150)] + [drawn("b", unit="one bad slide")] * 40
    assert audit(sample, ONE_PERCENT.model_copy(update={"per_group": True}), "ab", 1).conclusion == "inconclusive"
    assert audit(sample, ONE_PERCENT, "ab", 1).conclusion == "broken"


def test_a_promise_by_patient_is_not_shown_by_images_of_unknown_patients():
    by_patient = ONE_PERCENT.model_copy(update={"per_group": True})
    assert audit([drawn()] * 2000, by_patient, "ab", 1).conclusion == "inconclusive"
    assert audit([drawn(unit=str(number)) for number in range(2000)], by_patient, "ab", 1).conclusion == "kept"
