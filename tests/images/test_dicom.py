import contextlib
import io
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut, apply_voi_lut, convert_color_space

from demur import processes
from demur.errors import ImageError, ImageTooLargeError
from demur.images import Preprocessing, read_image
from support import noise

SIDE = 32
GREY, COLOUR = noise(SIDE, SIDE), noise(SIDE, SIDE, 3)
TWELVE_BIT = np.rint(GREY / 255 * 4095).astype(np.uint16)


def dataset(pixels, kind="MONOCHROME2", bits=None, **tags):
    made = Dataset()
    made.SOPClassUID, made.PatientName = uid.SecondaryCaptureImageStorage, "Test^Only"
    made.set_pixel_data(pixels, kind, bits or 8 * pixels.itemsize)
    made.update(tags)
    return made


def save(made, **options):
    file = io.BytesIO()
    made.save_as(file, **options or {"enforce_file_format": True})
    return file.getvalue()


def item(**tags):
    made = Dataset()
    made.update(tags)
    return made


def read(data, frame=None, max_pixels=10**8, **fields):
    preprocessing = Preprocessing(**{"size": SIDE} | fields)
    return read_image(data, preprocessing, frame=frame, max_pixels=max_pixels).transpose(1, 2, 0)


def compressed(syntax):
    made = dataset(TWELVE_BIT, bits=12)
    made.compress(syntax)
    return made


def deflated():
    made = dataset(GREY)
    made.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return made


def bare():
    made = dataset(GREY)
    del made.file_meta
    return save(made, implicit_vr=True, little_endian=True)


WINDOW = {"WindowCenter": 128, "WindowWidth": 256}
RESCALE = {"RescaleSlope": 0.5, "RescaleIntercept": -100}
RESCALED = GREY.astype(np.int16) * 2 + 200
REVERSING_TABLE = item(LUTDescriptor=[256, 0, 16], LUTData=(np.arange(256)[::-1] * 257).astype("<u2").tobytes())
GREY_FILES = {
    "8-bit": save(dataset(GREY)),
    "12 of 16 bits": save(dataset(TWELVE_BIT, bits=12)),
    "monochrome1": save(dataset(4095 - TWELVE_BIT, "MONOCHROME1", 12)),
    "rescale and window": save(dataset(RESCALED, **RESCALE, **WINDOW)),
    "two windows": save(dataset(GREY.astype(np.uint16), WindowCenter=[128, 9], WindowWidth=[256, 9])),
    "windowed monochrome1": save(dataset(255 - GREY.astype(np.uint16), "MONOCHROME1", **WINDOW)),
    "inverse presentation": save(dataset(255 - GREY, PresentationLUTShape="INVERSE")),
    "voi table": save(dataset(255 - GREY, VOILUTSequence=[REVERSING_TABLE])),
    "functional groups": save(
        dataset(
            RESCALED,
            SharedFunctionalGroupsSequence=[item(PixelValueTransformationSequence=[item(**RESCALE)])],
            PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=[item(**WINDOW)])],
        )
    ),
    "rle": save(compressed(uid.RLELossless)),
    "jpeg 2000": save(compressed(uid.JPEG2000Lossless)),
    "deflated": save(deflated()),
    "no preamble": save(dataset(GREY))[132:],
    "no file meta": bare(),
}


@pytest.mark.parametrize("name", GREY_FILES)
def test_one_grey_picture_saved_many_ways(name):
    assert_allclose(read(GREY_FILES[name], channels=1)[..., 0], GREY / 255, atol=1e-3)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_match_pydicoms(function):
    made = dataset(TWELVE_BIT, bits=12, WindowCenter=900, WindowWidth=700, VOILUTFunction=function, **RESCALE)
    theirs = apply_voi_lut(apply_modality_lut(made.pixel_array, made), made)
    assert_allclose(read(save(made))[..., 0], (theirs + 100) / (0.5 * 4095), atol=1e-5)


def test_the_models_window_replaces_the_files():
    data = save(dataset(RESCALED, **RESCALE, WindowCenter=10, WindowWidth=10))
    assert_allclose(read(data, intensity=(0, 255))[..., 0], GREY / 255, atol=1e-6)


def test_colour():
    ybr = convert_color_space(COLOUR, "RGB", "YBR_FULL")
    assert_allclose(read(save(dataset(COLOUR, "RGB"))), COLOUR / 255, atol=1e-6)
    assert_allclose(read(save(dataset(ybr, "YBR_FULL"))), COLOUR / 255, atol=0.01)

    table, tags = noise(256, 3), {}
    for channel, name in enumerate(["Red", "Green", "Blue"]):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (table[:, channel].astype("<u2") * 257).tobytes()
    assert_allclose(read(save(dataset(GREY, "PALETTE COLOR", **tags))), table[GREY] / 255, atol=1e-6)


def test_frames_and_the_pixel_limit():
    frames = noise(3, SIDE, SIDE)
    data = save(dataset(frames))
    with pytest.raises(ImageError, match="3 frames"):
        read(data)
    assert_allclose(read(data, frame=1)[..., 0], frames[1] / 255, atol=1e-6)
    with pytest.raises(ImageTooLargeError, match="60000 x 60000"):
        read(save(dataset(GREY, Rows=60_000, Columns=60_000)))


@pytest.mark.parametrize("name", ["8-bit", "rle", "jpeg 2000", "deflated"])
def test_truncated_files_are_refused(name):
    with pytest.raises(ImageError, match="truncated"):
        read(GREY_FILES[name][:-200])


def test_a_truncated_codestream_in_a_whole_file_is_refused():
    made = compressed(uid.JPEG2000Lossless)
    made.PixelData = encapsulate([made.PixelData[20:-400]])
    with pytest.raises(ImageError, match="truncated"):
        read(save(made))


def test_a_decoder_that_dies_costs_one_image(monkeypatch):
    call = processes.Child.call
    read(GREY_FILES["rle"])
    with monkeypatch.context() as patch, pytest.raises(ImageError, match="damaged"):
        patch.setattr(processes.Child, "call", lambda child, *_: call(child, os.abort))
        read(GREY_FILES["rle"])
    assert read(GREY_FILES["rle"]).shape == (SIDE, SIDE, 3)


def test_an_interrupted_read_leaves_nothing_for_the_next(monkeypatch):
    def interrupt(pipe):
        raise KeyboardInterrupt

    read(GREY_FILES["rle"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(processes.pickle, "load", interrupt)
        read(save(dataset(np.full_like(GREY, 255))))
    assert read(save(dataset(np.zeros_like(GREY)))).max() == 0


def test_padding_is_no_part_of_the_range():
    samples = GREY.astype(np.int16)
    samples[0, :3] = 0, 255, -32768
    made = dataset(samples)
    made.add_new("PixelPaddingValue", "SS", -32768)
    assert_allclose(read(save(made))[1:, :, 0], GREY[1:] / 255, atol=1e-6)


def test_damage_gives_an_image_error_or_sound_pixels(capfd):
    rng, files = np.random.default_rng(0), list(GREY_FILES.values())
    for attempt in range(300):
        damaged = np.frombuffer(files[attempt % len(files)], np.uint8).copy()
        damaged[rng.integers(132, 800, 3)] = rng.integers(0, 256, 3)
        with contextlib.suppress(ImageError):
            pixels = read(damaged.tobytes(), max_pixels=10**6)
            assert 0 <= pixels.min() <= pixels.max() <= 1
    assert capfd.readouterr() == ("", "")


def test_published_samples(shared):
    folder = shared / "images/dicom"
    pictures = {path.stem: read(path, frame=0, size=64) for path in folder.glob("*.dcm")}
    assert len(pictures) == 9
    assert all(picture.std() > 0.02 for picture in pictures.values())
    assert_allclose(pictures["SC_ybr_full_uncompressed"], pictures["SC_rgb"], atol=0.02)
    stored = dcmread(folder / "RG3_J2KI.dcm").pixel_array
    assert pictures["RG3_J2KI"].mean() == pytest.approx(1 - ((stored - 38.0) / 1023).clip(0, 1).mean(), abs=0.005)
    with pytest.raises(ImageError, match="10 frames"):
        read(folder / "emri_small.dcm")
