"""Read labelled images from an .npz in MedMNIST's layout: `train_images`, `train_labels`, `val_images`, ..."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from demur.datasets.labels import PART_NAMES, LabelledImage
from demur.errors import DataError, first_line


def read_npz(file: Path, names: Sequence[str] | None) -> list[LabelledImage]:
    """`names` gives the class numbers their labels, unless it holds those very numbers."""
    try:
        with zipfile.ZipFile(file) as archive:
            prefixes = [name.removesuffix("images.npy") for name in archive.namelist() if name.endswith("images.npy")]
            parts = {prefix: _read_part(archive, prefix) for prefix in prefixes}
    except (KeyError, ValueError) as error:
        raise DataError(f"Cannot read {file}: {first_line(error)[:200]}") from error
    except Exception as error:  # damage shows as an error of zipfile, zlib, NumPy or Python's own parser
        raise DataError(f"Cannot read {file}, which may be damaged: {first_line(error)[:200]}") from error
    if not parts and file.suffix != ".npz":
        raise DataError(f"{file} is an archive. Unpack it, and give the folder.")
    if not parts or any(prefix and prefix.rstrip("_") not in PART_NAMES for prefix in parts):
        raise DataError(f"{file} must hold train_images and train_labels, and may hold the same for val and test.")

    label_of = {number: str(number) for _, numbers in parts.values() for number in numbers}
    if names and not set(label_of.values()) <= set(names):
        if not all(0 <= number < len(names) for number in label_of):
            raise DataError(f"{file} has class numbers up to {max(label_of)}, but there are {len(names)} labels.")
        label_of = dict(enumerate(names))
    return [
        LabelledImage(f"{prefix}images[{row}]", images[row], label_of[number], part=PART_NAMES.get(prefix.rstrip("_")))
        for prefix, (images, numbers) in parts.items()
        for row, number in enumerate(numbers)
    ]


def _read_part(archive: zipfile.ZipFile, prefix: str) -> tuple[NDArray[Any], list[int]]:
    images, labels = _map(archive, f"{prefix}images.npy"), _map(archive, f"{prefix}labels.npy")
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    if images.ndim != 3 and images.shape[3:] != (3,):
        raise ValueError(
            f"{prefix}images has the shape {images.shape}, not (N, height, width) or (N, height, width, 3)"
        )
    if labels.size != len(images) or labels.dtype.kind not in "iufb" or (labels % 1).any():
        raise ValueError(f"{prefix}labels must hold one class number for each image")
    return images, labels.astype(int).ravel().tolist()


def _map(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Unpack to a nameless temporary file and map it, since the array may be larger than memory."""
    with archive.open(name) as member, tempfile.TemporaryFile() as copy:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(member)
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects, not numbers")
        shutil.copyfileobj(member, copy)
        copy.flush()
        if copy.tell() < math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} claims the shape {shape}, but holds fewer numbers")
        return np.asarray(np.memmap(copy, dtype, "r", shape=shape, order="F" if fortran_order else "C"))
