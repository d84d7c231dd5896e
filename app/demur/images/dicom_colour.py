"""DICOM's colour pictures (PS3.3 C.7.6.3): RGB, YBR and palettes."""

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from demur.errors import ImageError
from demur.images.dicom_tables import Table
from demur.images.intensity import Samples, black_and_white, ramp, to_picture
from demur.images.preprocessing import Intensity

PRIMARIES = ("Red", "Green", "Blue")
FULL_YBR = ("YBR_FULL", "YBR_FULL_422")
RGB_FROM_YBR = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])


def colour_picture(dataset: Dataset, samples: Samples, kind: str, rule: Intensity) -> Image.Image:
    """`kind` is the colour space of the decoded samples, which need not be that of the file."""
    if kind == "PALETTE COLOR":
        return _from_palette(dataset, samples)
    if kind not in ("RGB", "YBR_ICT", "YBR_RCT", *FULL_YBR):
        raise ImageError("The DICOM file's colour space is not supported. Send RGB, YBR_FULL or monochrome.")
    full = 2**dataset.BitsStored - 1
    if kind in FULL_YBR:
        neutral = np.array([0, 1, 1]) * (full + 1) / 2
        for top in range(0, len(samples), 64):  # in strips, since floats take four times the memory
            strip = samples[top : top + 64]
            strip[:] = np.rint((strip - neutral) @ RGB_FROM_YBR).clip(0, full)
    black, white = (0, full) if dataset.BitsStored <= 8 else black_and_white(samples, rule, full)
    return to_picture(samples, lambda strip: ramp(strip, black, white))


def _from_palette(dataset: Dataset, indices: Samples) -> Image.Image:
    possible = np.iinfo(indices.dtype).min, np.iinfo(indices.dtype).max
    if "RedPaletteColorLookupTableData" in dataset:
        tables = [
            Table.read(dataset.get(f"{name}Descriptor"), dataset.get(f"{name}Data"), dataset, possible)
            for name in (f"{primary}PaletteColorLookupTable" for primary in PRIMARIES)
        ]
    else:
        tables = _from_segments(dataset)
    # Writers put 8-bit values in 16-bit entries, and the reverse. A dark picture must not decide which it is.
    white = 65535 if max(table.entries.max() for table in tables) > 255 else 255
    return Image.fromarray(np.stack([_as_bytes(table, white).look_up(indices) for table in tables], axis=-1))


def _as_bytes(table: Table, white: int) -> Table:
    return Table(table.first, np.rint(table.entries * (255 / white)).astype(np.uint8), 8)


def _from_segments(dataset: Dataset) -> list[Table]:
    if "SegmentedRedPaletteColorLookupTableData" not in dataset:
        raise ImageError("The DICOM file is a palette picture, but holds no palette.")
    count, first, bits = dataset.RedPaletteColorLookupTableDescriptor
    dataset.pop("PixelPresentation", None)  # pydicom would take the palette for a supplemental one, and refuse it
    colours = apply_color_lut(first + np.arange(count or 2**16), dataset)
    return [Table(first, colours[:, primary], bits) for primary in range(len(PRIMARIES))]
