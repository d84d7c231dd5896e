import io

import numpy as np
import pytest
import skimage.data
from PIL import Image

from demur.errors import ImageError
from demur.images import Preprocessing, read_image
from support import encode

PHOTO = Image.fromarray(skimage.data.astronaut())
REDUCED = Preprocessing(size=64, reduced_scale=True)


@pytest.mark.parametrize(
    ("side", "crop", "factor"),
    [(1, None, 1), (126, None, 1), (127, None, 2), (360, None, 4), (360, 0.72, 4), (360, 0.7, 2), (4000, None, 32)],
)
def test_a_picture_is_never_reduced_below_what_is_kept(side, crop, factor):
    assert Preprocessing(size=64, crop=crop, reduced_scale=True).reduction(2 * side, side) == factor


@pytest.mark.parametrize("size", [(360, 363), (361, 359), (130, 500), (2100, 1500), (50, 50)])
@pytest.mark.parametrize("crop", [None, 0.72])
def test_a_jpeg_and_a_lossless_copy_of_it_agree(size, crop):
    """Or a scanner that changed its file format would look like another scanner."""
    preprocessing = Preprocessing(size=64, crop=crop, reduced_scale=True)
    jpeg = encode(PHOTO.resize(size), "JPEG", quality=90, subsampling=0)
    difference = read_image(jpeg, preprocessing) - read_image(Image.open(io.BytesIO(jpeg)), preprocessing)
    assert np.abs(difference).mean() < 0.5 / 255


def test_it_changes_the_pixels_so_it_is_off_unless_a_model_asks():
    jpeg, usual = encode(PHOTO, "JPEG"), Preprocessing(size=64)
    plain = np.asarray(Image.open(io.BytesIO(jpeg)).resize((64, 64), Image.Resampling.BILINEAR))
    assert np.array_equal(read_image(jpeg, usual), plain.transpose(2, 0, 1) / np.float32(255))
    assert not np.array_equal(read_image(jpeg, usual), read_image(jpeg, REDUCED))
    assert "reduced_scale" not in usual.model_dump()  # so stored versions keep their hashes


def test_a_cut_off_jpeg_is_still_refused():
    jpeg = encode(PHOTO, "JPEG")
    for cut_off in (jpeg[: len(jpeg) // 2], jpeg[: len(jpeg) // 2] + b"\xff\xd9"):
        with pytest.raises(ImageError, match="truncated"):
            read_image(cut_off, REDUCED)
