"""Levels, thumbnails and channels of a TIFF are no frames."""

import io

import numpy as np
import pytest
import tifffile

from demur.errors import ImageError
from demur.images import Preprocessing, read_image

Y, X = np.mgrid[0:256:4, 0:256:4]
RGB = np.dstack([X, Y, 255 - X]).astype(np.uint8)
PLANES = RGB.transpose(2, 0, 1)
APERIO = "Aperio Image Library v12\n64x64|AppMag = 20"


def written(*pages, **kind):
    with tifffile.TiffWriter(file := io.BytesIO(), **kind) as writer:
        for pixels, options in pages:
            writer.write(pixels, **{"metadata": None} | options)
    return file.getvalue()


def channels(planes, axes, kind, **metadata):
    return written((planes, {"photometric": "minisblack", "metadata": {"axes": axes} | metadata}), **kind)


def read(data, frame=None):
    return np.rint(255 * read_image(data, Preprocessing(size=64), frame=frame))


def qptiff_page(plane, colour):
    about = f"<PerkinElmer-QPI-ImageDescription><Color>{colour}</Color></PerkinElmer-QPI-ImageDescription>"
    return plane, {"software": "PerkinElmer-QPI", "description": about}


DYES = {"Name": ["DAPI", "Alexa 488", "AF594"]}
TILED = {"tile": (16, 16)}
ONE_PICTURE = {
    "svs": written(
        (RGB, TILED | {"description": APERIO}),
        (RGB[::4, ::4], {"description": APERIO}),
        (RGB[::2, ::2], TILED | {"description": APERIO}),
        (RGB[:9, :30], {"description": "Aperio Image Library v12\nlabel 30x9"}),
    ),
    "unmarked pyramid": written((RGB, TILED), (RGB[::2, ::2], TILED), (RGB[::4, ::4], TILED)),
    "unmarked thumbnail": written((RGB, {}), (RGB[::3, ::3], {})),
    "thumbnail first": written((RGB[::4, ::4], {}), (RGB, {})),
    "transparency mask": written((RGB, {}), (np.ones((64, 64), bool), {"subfiletype": 4, "photometric": "mask"})),
    "ome": channels(PLANES, "CYX", {"ome": True}),
    "ome with colours": channels(PLANES[::-1], "CYX", {"ome": True}, Channel={"Color": [65535, 16711935, -16776961]}),
    "ome with names": channels(PLANES[::-1], "CYX", {"ome": True}, Channel={"Name": ["DAPI", "Green", "R"]}),
    "ome with some names": channels(PLANES[::-1], "CYX", {"ome": True}, Channel={"Name": ["DAPI", "FITC", "Cy3"]}),
    "ome with a label": written((RGB, {"metadata": {}}), (RGB[:9], {"metadata": {"Name": "label"}}), ome=True),
    "ome with dyes": channels(PLANES[::-1], "CYX", {"ome": True}, Channel=DYES),
    "ome with two red dyes": channels(PLANES, "CYX", {"ome": True}, Channel={"Name": ["AF555", "AF594", "DAPI"]}),
    "ome with levels as series": written(*((RGB[::step, ::step], {"metadata": {}}) for step in (1, 2, 4)), ome=True),
    "qptiff": written(*map(qptiff_page, PLANES[::-1], ["0,0,255", "0,255,0", "255,0,0"]), (RGB[::4, ::4], {})),
    "square thumbnail": written((RGB, {}), (RGB[::2, ::4], {})),
    "imagej": channels(PLANES, "CYX", {"imagej": True}, mode="color"),
    "tifffile": channels(PLANES, "CYX", {}),
}


@pytest.mark.parametrize("name", ONE_PICTURE)
def test_it_is_one_picture(name):
    assert np.array_equal(read(ONE_PICTURE[name]), PLANES)


def test_one_channel_with_a_table_of_colours_is_read_as_grey():
    green = np.outer([0, 1, 0], np.arange(256)).astype(np.uint8)
    assert np.array_equal(read(channels(PLANES[0], "YX", {"imagej": True}, LUTs=green))[0], PLANES[0])


def test_a_composite_of_grey_channels_is_grey_as_in_imagej():
    grey = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    found = read(channels(PLANES[:2] // 2, "CYX", {"imagej": True}, mode="composite", LUTs=[grey, grey]))
    assert (found == (PLANES[:2] // 2).sum(0)).all()


def test_slices_are_frames_in_whichever_order_their_channels_come():
    stack = np.stack([255 - PLANES, PLANES])
    for data in channels(stack, "ZCYX", {"ome": True}), channels(stack.swapaxes(0, 1), "CZYX", {"ome": True}):
        with pytest.raises(ImageError, match="2 frames"):
            read(data)
        assert np.array_equal(read(data, frame=1), PLANES)


@pytest.mark.parametrize(
    ("options", "other"), [({}, RGB[::-2, ::-2]), (TILED, RGB[:15:-1, :15:-1])], ids=["plain", "tiled"]
)
def test_a_smaller_page_that_shows_something_else_is_a_frame(options, other):
    with pytest.raises(ImageError, match="2 frames"):
        read(written((RGB, options), (other, options)))


def test_two_scenes_are_frames_though_one_is_half_the_size_or_too_large():
    scenes = written((RGB, TILED | {"metadata": {}}), (RGB[::-2, ::-2], TILED | {"metadata": {}}), ome=True)
    with pytest.raises(ImageError, match="2 frames"):
        read(scenes)
    assert read_image(scenes, Preprocessing(size=32), frame=1, max_pixels=2000).shape == (3, 32, 32)


@pytest.mark.parametrize(("count", "kind"), [(4, "ome"), (3, "imagej")])
def test_channels_whose_colours_would_be_a_guess_are_refused_unless_one_is_picked(count, kind):
    data = channels(np.tile(PLANES, (2, 1, 1))[:count], "CYX", {kind: True})
    with pytest.raises(ImageError, match=f"{count} channels"):
        read(data)
    assert np.array_equal(read(data, frame=1)[0], PLANES[1])
