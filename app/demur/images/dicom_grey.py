"""DICOM's grey pipeline (PS3.3 C.11): the modality LUT, then the VOI window, then the inversion for MONOCHROME1."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset

from demur.errors import ImageError
from demur.images.dicom_tables import Table
from demur.images.intensity import Range, Samples, barely_used, extent, ramp, to_picture
from demur.images.preprocessing import Intensity

Tone = Callable[[Samples], Samples]


def grey_picture(dataset: Dataset, samples: Samples, rule: Intensity) -> Image.Image:
    storable = _storable(dataset, samples)
    modality = _modality(dataset, storable)
    possible = _after(modality, storable)
    if isinstance(rule, tuple) and possible == storable and storable[1] - storable[0] <= 255:
        rule = "full"  # plain 8-bit data has been windowed already, as in any other format
    voi = _between(*rule) if isinstance(rule, tuple) else _own_voi(dataset, possible)
    if voi is None:
        voi = _between(*_after(modality, _stored_range(dataset, samples, rule)))
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"

    picture = to_picture(samples, lambda strip: 1 - voi(modality(strip)) if inverted else voi(modality(strip)))
    darkest, brightest = extent(np.array(picture.getextrema()))
    if (brightest < 1 / 510 or darkest > 1 - 1 / 510) and samples.min() < samples.max():
        whose = "The model's --intensity" if isinstance(rule, tuple) else "The DICOM file's own window or table"
        raise ImageError(
            f"{whose} misses the picture's values, and would show it all {'white' if darkest > 0.5 else 'black'}."
        )
    return picture


def _storable(dataset: Dataset, samples: Samples) -> Range:
    if samples.dtype.kind == "f":
        return extent(samples)
    values = 2 ** int(dataset.BitsStored)
    return (-values // 2, values // 2 - 1) if samples.dtype.kind == "i" else (0, values - 1)


def _modality(dataset: Dataset, storable: Range) -> Tone:
    if item := _first_table(dataset, "ModalityLUTSequence"):
        return Table.read(item.get("LUTDescriptor"), item.get("LUTData"), dataset, storable).look_up
    slope, intercept = _number(dataset.get("RescaleSlope")) or 1, _number(dataset.get("RescaleIntercept")) or 0
    return lambda stored: stored.astype(np.float64) * slope + intercept


def _after(modality: Tone, stored: Range) -> Range:
    """A table need not rise, so its ends are not enough."""
    low, high = stored
    return extent(modality(np.linspace(low, high, int(min(high - low, 2**16)) + 2)))


def _between(black: float, white: float) -> Tone:
    return lambda values: ramp(values, black, white)


def _stored_range(dataset: Dataset, samples: Samples, rule: Intensity) -> Range:
    """With no window, the full range if the file uses it. Otherwise the values present, as viewers do."""
    if (padding := dataset.get("PixelPaddingValue")) is not None:
        limit = dataset.get("PixelPaddingRangeLimit")
        ends = np.array([padding, padding if limit is None else limit]).astype(samples.dtype)
        anatomy = samples[(samples < ends.min()) | (samples > ends.max())]
        samples = anatomy if anatomy.size else samples
    low, high = extent(samples)
    if rule == "full" and samples.dtype.kind == "u" and not barely_used(high, 2**dataset.BitsStored - 1):
        return 0, 2**dataset.BitsStored - 1
    return low, high


def _own_voi(dataset: Dataset, inputs: Range) -> Tone | None:
    """The file's first VOI table or window, onto 0 to 1 (C.11.2)."""
    if item := _first_table(dataset, "VOILUTSequence"):
        table = Table.read(item.get("LUTDescriptor"), item.get("LUTData"), dataset, inputs)
        return lambda values: np.interp(
            values, table.first + np.arange(len(table.entries)), table.entries / table.white
        )
    centre, width = _number(dataset.get("WindowCenter")), _number(dataset.get("WindowWidth"))
    if centre is None or width is None or width <= 0:
        return None
    function = dataset.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT" or width < 1:  # below 1, which it forbids, LINEAR's formula would run backwards
        return _between(centre - width / 2, centre + width / 2)
    if width == 1:
        return lambda values: (values > centre - 0.5).astype(np.float64)
    return _between(centre - width / 2, centre + width / 2 - 1)


def _first_table(dataset: Dataset, sequence: str) -> Dataset | None:
    """Some writers leave an empty item where there is no table."""
    items = dataset.get(sequence) or []
    return next((item for item in items if item.get("LUTDescriptor") or item.get("LUTData")), None)


def _number(value: Any) -> float | None:
    """The first of an element's values, if that is a number."""
    try:
        number = float(np.ravel(value)[0])
    except (TypeError, ValueError, IndexError):
        return None
    return number if math.isfinite(number) else None
