"""DICOM, rendered as a viewer would. This module runs in the process that `isolation` starts."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array

from demur.errors import ImageError
from demur.images.intensity import Samples, barely_used, black_and_white, extent, ramp, to_picture
from demur.images.limits import check_size, choose_frame
from demur.images.preprocessing import Intensity, Pixels, Preprocessing
from demur.images.raster import Layers

Tone = Callable[[Samples], Samples]

# Enhanced multi-frame files keep these in functional groups rather than at the top.
FUNCTIONAL_GROUPS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
GUESSED_SYNTAX = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def measure(data: bytes, max_pixels: int) -> int:
    header = pydicom.dcmread(BytesIO(data), force=True, stop_before_pixels=True)
    if not header.get("Rows") or not header.get("Columns"):
        raise ImageError("The DICOM file holds no image, or is truncated.")
    check_size(header.Columns, header.Rows, max_pixels)
    return int(header.Columns * header.Rows)


def read(data: bytes, preprocessing: Preprocessing, frame: int | None) -> Pixels:
    dataset = pydicom.dcmread(BytesIO(data), force=True)
    index = choose_frame(int(dataset.get("NumberOfFrames") or 1), frame)
    samples = _decode(dataset, index)
    if dataset.PhotometricInterpretation in ("MONOCHROME1", "MONOCHROME2"):
        _lift_functional_groups(dataset, index)
        return Layers(_grey(dataset, samples, preprocessing.intensity)).pixels(preprocessing)
    picture = _colour(dataset, samples, preprocessing.intensity)
    return Layers(picture, profile=dataset.get("ICCProfile")).pixels(preprocessing)


def _decode(dataset: Dataset, index: int) -> Samples:
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ImageError("The DICOM file is truncated, or holds no pixel data.")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = GUESSED_SYNTAX[bool(implicit), bool(little)]
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise ImageError("The DICOM file's compression is not supported. Send it uncompressed.") from None
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and not _has_plugin(syntax, "pylibjpeg"):
        raise ImageError("The DICOM file is 12-bit JPEG. Its decoder is GPL: pip install pylibjpeg-libjpeg.")
    if syntax.is_compressed and syntax != uid.RLELossless:
        frames = int(dataset.get("NumberOfFrames") or 1)
        if b"\xff\xd9" not in get_frame(dataset.PixelData, index, number_of_frames=frames)[-16:]:
            raise ImageError("The DICOM file's compressed pixels are truncated.")  # decoders would pad them
    return pixel_array(dataset, index=index)  # YBR comes back as RGB


def _has_plugin(syntax: uid.UID, name: str) -> bool:
    return name in get_decoder(syntax).available_plugins


def _lift_functional_groups(dataset: Dataset, index: int) -> None:
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for groups in shared + own:
        for name in FUNCTIONAL_GROUPS:
            if groups.get(name):
                dataset.update(groups.get(name)[0])


def _grey(dataset: Dataset, samples: Samples, rule: Intensity) -> Image.Image:
    """Modality LUT, then the VOI window, then the inversion for MONOCHROME1."""

    def modality(stored: Samples) -> Samples:
        if dataset.get("ModalityLUTSequence"):
            return apply_modality_lut(stored, dataset)
        slope, intercept = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
        return stored.astype(np.float64) * float(slope) + float(intercept)

    def between(black: float, white: float) -> Tone:
        return lambda values: ramp(values, black, white)

    voi = between(*rule) if isinstance(rule, tuple) else _own_voi(dataset)
    if voi is None:
        ends = modality(np.array(_stored_range(dataset, samples, rule), samples.dtype))
        voi = between(*extent(ends))
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    return to_picture(samples, lambda strip: 1 - voi(modality(strip)) if inverted else voi(modality(strip)))


def _stored_range(dataset: Dataset, samples: Samples, rule: Intensity) -> tuple[float, float]:
    """With no window, the full range if the file uses it. Otherwise the values present, as viewers do."""
    if (padding := dataset.get("PixelPaddingValue")) is not None:
        ends = np.array([padding, dataset.get("PixelPaddingRangeLimit", padding)]).astype(samples.dtype)
        anatomy = samples[(samples < ends.min()) | (samples > ends.max())]
        samples = anatomy if anatomy.size else samples
    low, high = extent(samples)
    if rule == "full" and samples.dtype.kind == "u" and not barely_used(high, 2**dataset.BitsStored - 1):
        return 0, 2**dataset.BitsStored - 1
    return low, high


def _own_voi(dataset: Dataset) -> Tone | None:
    """The file's first VOI table or window, onto 0 to 1 (DICOM PS3.3, C.11.2)."""
    if dataset.get("VOILUTSequence"):
        item = dataset.VOILUTSequence[0]
        _, first, bits = item.LUTDescriptor
        word = "<u2" if dataset.original_encoding[1] else ">u2"
        table = np.frombuffer(item.LUTData, word) if isinstance(item.LUTData, bytes) else np.array(item.LUTData)
        return lambda values: np.interp(values, first + np.arange(len(table)), table / (2**bits - 1)).clip(0, 1)
    centre, width = _first(dataset.get("WindowCenter")), _first(dataset.get("WindowWidth"))
    if centre is None or width is None or width <= 0:
        return None
    match dataset.get("VOILUTFunction"):
        case "SIGMOID":
            return lambda values: 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        case "LINEAR_EXACT":
            return lambda values: ramp(values, centre - width / 2, centre + width / 2)
    return lambda values: ramp(values, centre - width / 2, centre + width / 2 - 1)


def _first(value: Any) -> float | None:
    return None if value is None or value == "" else float(np.ravel(value)[0])


def _colour(dataset: Dataset, samples: Samples, rule: Intensity) -> Image.Image:
    kind = dataset.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        samples = apply_color_lut(samples, dataset)[..., :3]
        # Some writers put 8-bit values in the 16-bit entries.
        black, white = 0.0, 65535.0 if samples.max() > 255 else 255.0
    elif kind in ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"):
        black, white = (
            (0, 255) if dataset.BitsStored == 8 else black_and_white(samples, rule, 2**dataset.BitsStored - 1)
        )
    else:
        raise ImageError("The DICOM file's colour space is not supported. Send RGB, YBR_FULL or monochrome.")
    return to_picture(samples, lambda strip: ramp(strip, black, white))
