"""Every kind of table, sign and byte order, against the standard's arithmetic and against DCMTK."""

import copy
import io
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset

from demur.errors import ImageError
from demur.images import Preprocessing, read_image
from support import require_program

SIDE = 16
RAMP = np.linspace(0, 1, SIDE * SIDE).reshape(SIDE, SIDE)
COLOUR = np.stack([RAMP, RAMP.T, 1 - RAMP], -1)
TWELVE_BITS, EIGHT_BITS = np.rint(4095 * RAMP).astype(np.uint16), np.rint(255 * RAMP).astype(np.uint8)
CURVE = np.linspace(0, 1, 4096) ** 2
SYNTAXES = {
    "implicit": uid.ImplicitVRLittleEndian,
    "little": uid.ExplicitVRLittleEndian,
    "big": uid.ExplicitVRBigEndian,
}


def words(values, packed=False):
    return np.rint(values).astype(np.uint8).view("<u2") if packed else np.rint(values).astype(np.uint16)


def table(count, first, bits, entries):
    item = Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [count, first, bits])
    item.add_new("LUTData", "OW", entries.tobytes())
    return [item]


def palette(bits, scale, packed=False):
    tags = {}
    for name, curve in {"Red": RAMP.ravel(), "Green": RAMP.ravel() ** 2, "Blue": 1 - RAMP.ravel()}.items():
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{name}PaletteColorLookupTableData"] = words(scale * curve, packed).tobytes()
    return tags


def ybr(full):
    red, green, blue = np.moveaxis(COLOUR, -1, 0)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return np.rint(full * np.stack([luma, (blue - luma) / 1.772 + 0.5, (red - luma) / 1.402 + 0.5], -1)).astype(
        np.uint16
    )


def dicom(syntax="little", pixels=TWELVE_BITS, kind="MONOCHROME2", bits=12, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, kind, bits, generate_instance_uid=False)
    for name, value in tags.items():
        setattr(dataset, name, value)
    dataset = copy.deepcopy(dataset)  # its tables are shared between tests
    for element in dataset.iterall():
        if syntax == "big" and element.VR == "OW":
            element.value = np.frombuffer(element.value, "<u2").byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = SYNTAXES[syntax]
    dcmwrite(file := io.BytesIO(), dataset, enforce_file_format=True)
    return file.getvalue()


def read(data, channels=1, **settings):
    return np.squeeze(read_image(data, Preprocessing(size=SIDE, channels=channels, **settings)).transpose(1, 2, 0))


IN_HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WHOLE_BYTE = {"WindowCenter": 128, "WindowWidth": 256}
INDEXED = {"pixels": EIGHT_BITS, "kind": "PALETTE COLOR", "bits": 8}
IN_PALETTE = np.stack([RAMP, RAMP**2, 1 - RAMP], -1)
VALID = {
    "voi 16": ({"VOILUTSequence": table(4096, 0, 16, words(65535 * CURVE))}, RAMP**2),
    "voi 8 packed": ({"VOILUTSequence": table(4096, 0, 8, words(255 * CURVE, packed=True))}, RAMP**2),
    "voi 8 in words": ({"VOILUTSequence": table(4096, 0, 8, words(255 * CURVE))}, RAMP**2),
    "voi from below zero": ({**IN_HOUNSFIELD, "VOILUTSequence": table(4096, -1024, 12, words(4095 * CURVE))}, RAMP**2),
    "voi of 65536": (
        {"pixels": TWELVE_BITS * 16, "bits": 16, "VOILUTSequence": table(0, 0, 16, words(65535 * CURVE.repeat(16)))},
        RAMP**2,
    ),
    "modality 8 packed": (
        {**WHOLE_BYTE, "ModalityLUTSequence": table(4096, 0, 8, words(255 * CURVE, packed=True))},
        RAMP**2,
    ),
    "modality of signed": (
        {
            "pixels": TWELVE_BITS.astype(np.int16) - 2048,
            "ModalityLUTSequence": table(4096, -2048, 16, words(255 * CURVE)),
            **WHOLE_BYTE,
        },
        RAMP**2,
    ),
    "window of 1": ({"WindowCenter": 2048, "WindowWidth": 1, "kind": "MONOCHROME1"}, RAMP < 0.5),
    "high bits": (
        {"pixels": TWELVE_BITS << 4, "bits": 16, "BitsStored": 12, "WindowCenter": 2048, "WindowWidth": 4096},
        RAMP,
    ),
    "ybr 16": ({"pixels": ybr(65535), "kind": "YBR_FULL", "bits": 16}, COLOUR),
    "palette 16": (INDEXED | palette(16, 65535) | {"PixelPresentation": "COLOR"}, IN_PALETTE),
    "palette 8 packed": (INDEXED | palette(8, 255, packed=True), IN_PALETTE),
}
BENT = {
    "voi 12 declared as 16": ({"VOILUTSequence": table(4096, 0, 16, words(4095 * CURVE))}, RAMP**2),
    "window below 1": (
        {"RescaleSlope": "0.0001", "RescaleIntercept": 0, "WindowCenter": "0.20475", "WindowWidth": "0.4095"},
        RAMP,
    ),
    "palette 8 declared as 16": (INDEXED | palette(16, 255), IN_PALETTE),
    "modality that rises and falls": (
        {"ModalityLUTSequence": table(4096, 0, 16, words(4000 * np.sin(np.pi * CURVE**0.5)))},
        np.sin(np.pi * RAMP),
    ),
}


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("name", VALID | BENT)
def test_the_picture_that_the_standard_defines(name, syntax):
    tags, expected = (VALID | BENT)[name]
    np.testing.assert_allclose(read(dicom(syntax, **tags), expected.ndim * 2 - 3), expected, atol=0.006)


@pytest.mark.parametrize("syntax", ["little", "big"])
@pytest.mark.parametrize("name", VALID)
def test_dcmtk_shows_the_same(name, syntax, tmp_path):
    tags, expected = VALID[name]
    (tmp_path / "a.dcm").write_bytes(data := dicom(syntax, **tags))
    voi = ["+Wl", "1"] if "VOILUTSequence" in tags else ["+Wi", "1"] if "WindowWidth" in tags else []
    subprocess.run([require_program("dcm2pnm"), "--quiet", *voi, tmp_path / "a.dcm", tmp_path / "a.pnm"], check=True)
    with Image.open(tmp_path / "a.pnm") as theirs:
        np.testing.assert_allclose(read(data, expected.ndim * 2 - 3), np.asarray(theirs) / 255, atol=0.012)


@pytest.mark.parametrize("text", [b"NaN ", b"inf ", b"n/a ", b"    "])
def test_a_window_that_is_no_number_is_no_window(text):
    data = dicom(WindowCenter="7777", WindowWidth="7777").replace(b"7777", text)
    np.testing.assert_allclose(read(data), RAMP, atol=0.001)


def test_a_window_that_misses_the_picture_is_not_silent():
    with pytest.raises(ImageError, match=r"own window .* all black"):
        read(dicom(WindowCenter=9000, WindowWidth=100))
    with pytest.raises(ImageError, match=r"--intensity .* all white"):
        read(dicom(), intensity=(-200, -100))


def test_a_models_window_leaves_plain_8_bit_data_alone():
    np.testing.assert_allclose(read(dicom(pixels=EIGHT_BITS, bits=8), intensity=(0, 4095)), RAMP, atol=0.003)
    rescaled = dicom(pixels=EIGHT_BITS, bits=8, RescaleSlope=10, RescaleIntercept=0)
    np.testing.assert_allclose(read(rescaled, intensity=(0, 5100)), RAMP / 2, atol=0.003)


@pytest.mark.parametrize(("kind", "white"), [(np.uint8, 255), (np.uint16, 65535)])
def test_imagejs_composites_are_one_colour_picture(kind, white):
    def composite(planes, axes="CYX", **metadata):
        tifffile.imwrite(
            file := io.BytesIO(), planes, imagej=True, metadata={"axes": axes, "mode": "composite"} | metadata
        )
        return file.getvalue()

    planes = np.rint(white * COLOUR).astype(kind).transpose(2, 0, 1)
    np.testing.assert_allclose(read(composite(planes), 3), COLOUR, atol=0.003)
    blue_then_green = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in ([0, 0, 1], [0, 1, 0])]
    np.testing.assert_allclose(
        read(composite(planes[:2], LUTs=blue_then_green), 3), COLOUR[..., [0, 1, 0]] * [0, 1, 1], atol=0.003
    )
    with pytest.raises(ImageError, match="2 frames"):
        read(composite(np.stack([planes, planes]), "ZCYX"), 3)


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
def test_an_empty_table_is_none(sequence):
    emptied = Dataset()
    emptied.add_new("LUTDescriptor", "US", None)
    emptied.add_new("LUTData", "OW", None)
    tags = {**IN_HOUNSFIELD, "WindowCenter": 1024, "WindowWidth": 2048}
    for item in (Dataset(), emptied):
        found = read(dicom(**tags, **{sequence: [item]}))
        np.testing.assert_allclose(found, np.clip((TWELVE_BITS - 1024.0) / 2047, 0, 1), atol=1e-5)
