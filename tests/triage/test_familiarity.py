import numpy as np
import pytest
from scipy import ndimage
from sklearn.covariance import LedoitWolf

from demur.triage.familiarity import KnownData, learn_familiarity, ledoit_wolf_shrinkage, sharpness


def features(rng, count, width):
    mixing = np.random.default_rng(0).normal(size=(10, width))
    return rng.normal(size=(count, 10)) @ mixing + rng.normal(size=(count, width)) + 5


@pytest.mark.parametrize(("count", "width"), [(200, 20), (40, 300)])
def test_the_distance_is_ledoit_and_wolfs(count, width):
    rng = np.random.default_rng(1)
    known, new = features(rng, count, width), features(rng, 5, width)
    standardise = lambda rows: (rows - known.mean(0)) / known.std(0)  # noqa: E731
    expected = np.sqrt(LedoitWolf().fit(standardise(known)).mahalanobis(standardise(new)))
    assert KnownData.fit(known, ledoit_wolf_shrinkage(known)).distance(new) == pytest.approx(expected, rel=1e-3)


def test_the_limit_holds_with_few_images_and_many_features():
    rng = np.random.default_rng(2)
    known, ordinary = features(rng, 300, 3000), features(rng, 1000, 3000)
    known[:, :50] = ordinary[:, :50] = 0  # dead channels
    fit, limits, _ = learn_familiarity(known, rng.random(300), np.arange(300), false_alarms=0.02)
    assert (fit.distance(ordinary) > limits.max_distance).mean() < 0.03
    assert (fit.distance(ordinary + rng.normal(size=ordinary.shape)) > limits.max_distance).all()


def test_sharpness_is_laplacian_variance_over_image_variance():
    pixels = np.random.default_rng(3).random((1, 3, 40, 40), np.float32)
    grey = pixels[0].mean(0)
    assert sharpness(pixels)[0] == pytest.approx(ndimage.laplace(grey)[1:-1, 1:-1].var() / grey[1:-1].var(), rel=1e-4)
    assert sharpness(ndimage.gaussian_filter(pixels, (0, 0, 2, 2))) < sharpness(pixels) / 10
    assert sharpness(np.ones_like(pixels)) == 0
