"""Tell from DATA itself how its images are labelled, and read those in folders or in an .npz."""

import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from demur.datasets.labels import PART_NAMES, LabelledImage, Part, clean_label, require_one_spelling
from demur.datasets.table import EXPORT_NAME, LABELLED, UNLABELLED, TableOptions, read_table
from demur.errors import DataError, first_line
from demur.images.files import entries, files_under, printable
from demur.wording import counted

log = logging.getLogger(__name__)

LABEL_IN_NAME = re.compile(r"([^.]+)\..+\.[^.]+")


def read_labelled_images(
    data: Path, labels: Sequence[str] | None = None, table: TableOptions | None = None
) -> list[LabelledImage]:
    """The images in a folder, an .npz or a CSV file. With `labels`, any other label is an error."""
    if (data / EXPORT_NAME).is_file() and {path.name for path in entries(data)} - {UNLABELLED} == {LABELLED}:
        data /= EXPORT_NAME  # as `demur verdicts` lays it out
    if table and table.is_stated and (data.is_dir() or data.suffix == ".npz"):
        raise DataError(f"The flags for columns and --images are for a table, and {data} is none. Give the CSV file.")
    images = _read(data, labels, table or TableOptions())
    if not images:
        raise DataError(f"Found no labelled images in {data}.")
    found = labels_of(images)
    if labels is None:
        require_one_spelling(found, data)
    elif unknown := [label for label in found if label not in labels]:
        raise DataError(f"{data} has the labels {unknown[:10]}, which are not among {list(labels)[:20]}.")
    return images


def labels_of(images: Sequence[LabelledImage]) -> list[str]:
    """In alphabetical order, with numbers by value."""
    return sorted({image.label for image in images}, key=lambda label: (int(label) if label.isdecimal() else -1, label))


def _read(data: Path, labels: Sequence[str] | None, table: TableOptions) -> list[LabelledImage]:
    if data.is_dir():
        return _read_folder(data)
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    if data.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DataError(f"{data} is a workbook. Save its sheet as CSV.")
    if data.suffix == ".npz" or zipfile.is_zipfile(data):
        return _read_npz(data, labels)
    return read_table(data, table)


def _read_folder(root: Path) -> list[LabelledImage]:
    folders = [path for path in entries(root) if path.is_dir()]
    parts = {folder: PART_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in PART_NAMES}
    holds_only_parts = bool(folders) and len(parts) == len(folders)
    if "train" not in parts.values() and not holds_only_parts:
        return _read_classes(root, root, None)
    if others := [folder.name for folder in folders if folder not in parts]:
        raise DataError(
            f"{root} has a train folder beside {others}. Name each train, val, calibration or test, "
            "or give the train folder alone."
        )
    return [image for folder, part in parts.items() for image in _read_classes(folder, root, part)]


def _read_classes(folder: Path, root: Path, part: Part | None) -> list[LabelledImage]:
    """A folder for each class, or else names like cat.0.jpg."""

    def labelled(file: Path, label: str) -> LabelledImage:
        return LabelledImage(printable(file.relative_to(root)), file, clean_label(printable(label)), part=part)

    found = entries(folder)
    images = [labelled(file, path.name) for path in found if path.is_dir() for file in files_under(path)]
    unlabelled = [path for path in found if not path.is_dir()]
    if not images:
        names = {file: LABEL_IN_NAME.fullmatch(file.name) for file in unlabelled}
        images = [labelled(file, match[1]) for file, match in names.items() if match]
        unlabelled = [file for file, match in names.items() if not match]
    if unlabelled:
        log.warning(
            "Skipping %s in %s with no label, such as %r. "
            "Put images in a folder for each class, or name them like cat.0.jpg.",
            *(counted(len(unlabelled), "file"), folder, unlabelled[0].name),
        )
    return images


def _read_npz(file: Path, names: Sequence[str] | None) -> list[LabelledImage]:
    """MedMNIST's layout: `train_images`, `train_labels`, `val_images`, ...

    `names` gives the class numbers their labels, unless it holds those very numbers.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            prefixes = [name.removesuffix("images.npy") for name in archive.namelist() if name.endswith("images.npy")]
            parts = {prefix: _read_part(archive, prefix) for prefix in prefixes}
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {file}: {first_line(error)}") from error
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
    images = _map(archive, f"{prefix}images.npy")
    with archive.open(f"{prefix}labels.npy") as member:
        labels = npy.read_array(member)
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
        return np.asarray(np.memmap(copy, dtype, "r", shape=shape, order="F" if fortran_order else "C"))
