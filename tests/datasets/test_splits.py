from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from demur.datasets import Case, ImageSet
from demur.datasets.splits import one_per_unit, split_for_calibration, split_for_evaluation, split_for_training
from demur.errors import DataError
from demur.images import Preprocessing
from support import noise


def image_set(pictures, groups=None, parts=None):
    """Case i shows picture number pictures[i]. One in five pictures is of the rare class."""
    cases = [
        Case(str(i), noise(3, 3, seed=int(p)), "common" if p % 5 else "rare", groups and groups[i], parts and parts[i])
        for i, p in enumerate(pictures)
    ]
    return ImageSet(cases, Preprocessing(size=3))


def test_sixty_twenty_twenty_by_class_and_seed():
    images = image_set(range(750))
    parts, _ = split_for_training(images, seed=0)
    assert {part: Counter(images.labels[members]) for part, members in parts.items()} == {
        "train": {"common": 360, "rare": 90},
        "val": {"common": 40, "rare": 10},
        "calibration": {"common": 80, "rare": 20},
        "test": {"common": 120, "rare": 30},
    }
    assert np.array_equal(parts["test"], split_for_training(images, seed=0)[0]["test"])
    assert not np.array_equal(parts["test"], split_for_training(images, seed=1)[0]["test"])


@pytest.mark.parametrize("seed", range(5))
def test_no_group_or_duplicate_is_on_two_sides(seed):
    rng = np.random.default_rng(seed)
    pictures, groups = rng.integers(0, 3000, 400), [f"p{number}" for number in rng.integers(0, 150, 400)]
    images = image_set(pictures, groups)
    parts, _ = split_for_training(images, seed)
    assert sorted(np.concatenate(list(parts.values()))) == list(range(400))
    assert len(parts["train"]) == pytest.approx(240, abs=12)
    for one, other in combinations(parts.values(), 2):
        assert not set(pictures[one]) & set(pictures[other])
        assert not {groups[i] for i in one} & {groups[i] for i in other}
    independent = one_per_unit(images, parts["test"], seed)
    assert len({groups[i] for i in independent}) == len(independent) == len(set(images.units[parts["test"]]))


@pytest.mark.parametrize(
    "given", [None, ["train"] * 400 + ["val"] * 250 + ["test"] * 100, ["train"] * 650 + ["test"] * 100]
)
def test_later_commands_find_the_same_parts(given):
    images = image_set(range(750), parts=given)
    parts, record = split_for_training(images, seed=3)
    tuning, certifying = split_for_calibration(images, record, seed=0)
    assert np.array_equal(tuning, parts["val"])
    assert np.array_equal(certifying, parts["calibration"])
    assert np.array_equal(split_for_evaluation(images, record, None)[0], parts["test"])


def test_images_that_trained_or_picked_the_checkpoint_never_certify(caplog):
    parts, record = split_for_training(image_set(range(300)), seed=0)
    spent = [*parts["train"], *parts["val"]]
    _, certifying = split_for_calibration(image_set([*spent, *range(1000, 1100)]), record, seed=0)
    assert certifying.min() >= len(spent)
    assert "Leaving out 180 images" in caplog.text
    with pytest.raises(DataError, match="has not seen"):
        split_for_calibration(image_set(spent), record, seed=0)
    with pytest.raises(DataError, match="has not seen"):
        split_for_evaluation(image_set(parts["train"]), record, None)
    assert "flatter" in split_for_evaluation(image_set(parts["calibration"]), record, None)[1]


def test_new_images_of_a_training_patient_never_certify():
    patients = [f"p{number}" for number in range(300)]
    parts, record = split_for_training(image_set(range(300), patients), seed=0)
    _, certifying = split_for_calibration(image_set(range(1000, 1300), patients), record, seed=0)
    assert set() < set(certifying) <= set(parts["calibration"])
