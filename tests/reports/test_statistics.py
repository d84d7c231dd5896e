import numpy as np
import pytest
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

from demur.certify.ranking import area_under_risk_coverage, error_auroc, risk_coverage
from demur.reports.figures import Rate, expected_calibration_error, reliability


@pytest.mark.parametrize("seed", range(3))
def test_ranking_figures_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 12, 90).astype(float)
    wrong = rng.random(90) < scores / 20
    assert error_auroc(scores, wrong) == pytest.approx(roc_auc_score(wrong, scores))
    assert area_under_risk_coverage(scores, wrong) == pytest.approx(
        np.mean([wrong[scores <= s].mean() for s in scores])
    )
    assert error_auroc(scores, wrong & False) is None


def test_intervals_are_clopper_pearson():
    rate = Rate.of(np.arange(200) < 7)
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.035, beta.ppf(0.025, 7, 194), beta.ppf(0.975, 8, 193)))
    assert Rate.of(np.array([], bool)).value is None


def test_calibration_error_by_hand():
    bins = reliability(np.array([0.5, 0.52, 0.98, 1.0]), np.array([True, True, True, False]), np.arange(4))
    assert expected_calibration_error(bins) == pytest.approx((abs(1 - 0.51) + abs(0.5 - 0.99)) / 2)


def test_the_published_cats_and_dogs_figures(shared):
    dog, variance, truth = np.loadtxt(
        shared / "cats-dogs/monte_carlo_statistics.txt", delimiter=",", usecols=(1, 2, 3)
    ).T
    wrong = (dog > 0.5) != truth
    coverage, risk = risk_coverage(variance, wrong)
    assert (Rate.of(wrong).count, Rate.of(wrong).total) == (612, 5000)
    assert error_auroc(variance, wrong) == pytest.approx(0.7903, abs=5e-5)
    assert risk[coverage == 0.5] * 2500 == pytest.approx([88])
