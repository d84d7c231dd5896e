import io
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from demur.datasets import ImageSet, LabelledImage
from demur.datasets.record import Record
from demur.datasets.splits import split_for_calibration, split_for_evaluation, split_for_training
from demur.errors import DataError
from demur.images import Preprocessing
from support import encode, noise


def image_set(pictures, groups=None, parts=None):
    """Image i shows picture number pictures[i]. One in five pictures is of the rare class."""
    entries = [
        LabelledImage(
            str(i), noise(3, 3, seed=int(p)), "common" if p % 5 else "rare", groups and groups[i], parts and parts[i]
        )
        for i, p in enumerate(pictures)
    ]
    return ImageSet(entries, Preprocessing(size=3))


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


@pytest.mark.parametrize(
    "given", [None, ["train"] * 400 + ["val"] * 250 + ["test"] * 100, ["train"] * 650 + ["test"] * 100]
)
def test_later_commands_find_the_same_parts(given):
    images = image_set(range(750), parts=given)
    parts, record = split_for_training(images, seed=3)
    split = split_for_calibration(images, record)
    assert np.array_equal(split.tuning, parts["val"])
    assert np.array_equal(split.certifying, parts["calibration"])
    assert not len(split.borrowed)
    assert np.array_equal(split_for_evaluation(images, record, None).chosen, parts["test"])


def test_images_that_trained_or_picked_the_checkpoint_never_certify(caplog):
    parts, record = split_for_training(image_set(range(300)), seed=0)
    spent = [*parts["train"], *parts["val"]]
    assert split_for_calibration(image_set([*spent, *range(1000, 1100)]), record).certifying.min() >= len(spent)
    assert "Leaving out 180 images" in caplog.text
    with pytest.raises(DataError, match="has not seen"):
        split_for_calibration(image_set(spent), record)
    with pytest.raises(DataError, match="has not seen"):
        split_for_evaluation(image_set(parts["train"]), record, None)


def test_new_images_of_a_training_patient_never_certify_in_any_spelling():
    parts, record = split_for_training(image_set(range(300), [f"p{number}" for number in range(300)]), seed=0)
    later = image_set(range(1000, 1300), [f"P-{number:04}" for number in range(300)])
    assert set() < set(split_for_calibration(later, record).certifying) <= set(parts["calibration"])


def test_the_datas_own_train_part_outranks_an_earlier_calibration():
    images = image_set(range(300), parts=["train"] * 200 + ["calibration"] * 100)
    record = Record().adding(images, {"val": np.arange(60), "calibration": np.arange(60, 200)})
    split = split_for_calibration(images, record)
    assert min(split.tuning.min(), split.certifying.min()) >= 200


def test_the_split_follows_content_not_order_or_names():
    forwards, backwards = image_set(range(300)), image_set(range(300)[::-1])
    first, second = (
        set(each.fingerprints[split_for_calibration(each, Record()).certifying]) for each in (forwards, backwards)
    )
    assert first == second


@pytest.mark.parametrize(
    "spellings",
    [("12", "012", "12.0", "12,00", " 12"), ("P-007", "p 7", "P7", "p_7", "\uff30\uff17"), ("é1", "e\u03011")],
)
def test_one_patient_in_several_spellings_is_one_unit(spellings):
    others = ["1-12", "11-2", "p70", "q7"]
    assert len(set(image_set(range(len(spellings) + 4), [*spellings, *others]).units)) == 5


def texture(seed):
    return Image.fromarray(noise(24, 24, 3, seed=seed) // 2 + 40).resize((96, 96), Image.Resampling.BICUBIC)


COPIES = {
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.6),
    "brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.4),
    "paler": lambda picture: ImageEnhance.Color(picture).enhance(0.5),
    "recompressed": lambda picture: Image.open(io.BytesIO(encode(picture, "JPEG", quality=60))),
    "smaller": lambda picture: picture.resize((70, 70)),
    "mirrored": ImageOps.mirror,
    "turned": lambda picture: picture.rotate(90),
}


def pictures_as_set(pictures, **options):
    entries = [
        LabelledImage(str(number), np.asarray(picture), "ab"[number % 2]) for number, picture in enumerate(pictures)
    ]
    return ImageSet(entries, Preprocessing(size=48), **options)


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_shares_its_originals_unit_and_its_past(copy):
    originals = [texture(seed) for seed in range(40)]
    copies = [COPIES[copy](picture) for picture in originals]
    units = pictures_as_set(originals + copies).units
    assert np.array_equal(units[:40], units[40:])
    assert len(set(units)) == 40

    record = Record().adding(pictures_as_set(originals), {"train": np.arange(20)})
    assert record.holds(pictures_as_set(copies), "train").tolist() == [True] * 20 + [False] * 20


def test_a_shared_frame_or_a_flat_colour_makes_no_copies():
    def framed(seed):
        picture, mask = ImageEnhance.Contrast(texture(seed)).enhance(0.15), Image.new("L", (96, 96))
        ImageDraw.Draw(mask).ellipse((2, 2, 93, 93), fill=255)
        return Image.composite(picture, Image.new("RGB", (96, 96)), mask)

    flat = [Image.new("RGB", (96, 96), (shade, 0, 0)) for shade in range(0, 200, 10)]
    assert len(set(pictures_as_set([*map(framed, range(60)), *flat]).units)) == 80
