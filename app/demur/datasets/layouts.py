"""Tell from DATA itself how its images are labelled."""

import logging
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from demur.datasets.cases import PART_NAMES, Case, Part, clean_label
from demur.datasets.columns import TableOptions
from demur.datasets.labels import require_one_spelling
from demur.datasets.npz import read_npz
from demur.datasets.table import EXPORT_NAME, read_table
from demur.errors import DataError
from demur.images.files import entries, files_under, printable
from demur.wording import counted

log = logging.getLogger(__name__)

LABEL_IN_NAME = re.compile(r"([^.]+)\..+\.[^.]+")


def read_cases(data: Path, labels: Sequence[str] | None = None, table: TableOptions | None = None) -> list[Case]:
    """The cases in a folder, an .npz or a CSV file. With `labels`, any other label is an error."""
    if (data / EXPORT_NAME).is_file() and [path.name for path in entries(data)] == ["images"]:
        data /= EXPORT_NAME  # as `demur verdicts` lays it out
    if table and table.is_stated and (data.is_dir() or data.suffix == ".npz"):
        raise DataError(f"The flags for columns and --images are for a table, and {data} is none. Give the CSV file.")
    if data.is_dir():
        cases = _read_folder(data)
    elif not data.exists():
        raise DataError(f"{data} does not exist.")
    elif data.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DataError(f"{data} is a workbook. Save its sheet as CSV.")
    else:
        cases = (
            read_npz(data, labels)
            if data.suffix == ".npz" or zipfile.is_zipfile(data)
            else read_table(data, table or TableOptions())
        )
    if not cases:
        raise DataError(f"Found no labelled images in {data}.")
    found = labels_of(cases)
    if labels is not None and (unknown := [label for label in found if label not in labels]):
        raise DataError(f"{data} has the labels {unknown[:10]}, which are not among {list(labels)[:20]}.")
    if labels is None:
        require_one_spelling(found, data)
    return cases


def labels_of(cases: Sequence[Case]) -> list[str]:
    """In alphabetical order, with numbers by value."""
    return sorted({case.label for case in cases}, key=lambda label: (int(label) if label.isdecimal() else -1, label))


def _read_folder(root: Path) -> list[Case]:
    folders = [path for path in entries(root) if path.is_dir()]
    parts = {folder: PART_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in PART_NAMES}
    if "train" not in parts.values() and len(parts) < max(1, len(folders)):
        return _read_classes(root, root, None)
    if others := [folder.name for folder in folders if folder not in parts]:
        raise DataError(
            f"{root} has a train folder beside {others}. Name each train, val, calibration or test, "
            "or give the train folder alone."
        )
    return [case for folder, part in parts.items() for case in _read_classes(folder, root, part)]


def _read_classes(folder: Path, root: Path, part: Part | None) -> list[Case]:
    """A folder for each class, or else names like cat.0.jpg."""

    def case(file: Path, label: str) -> Case:
        return Case(printable(file.relative_to(root)), file, clean_label(printable(label)), part=part)

    found = entries(folder)
    cases = [case(file, path.name) for path in found if path.is_dir() for file in files_under(path)]
    unlabelled = [path for path in found if not path.is_dir()]
    if not cases:
        names = {file: LABEL_IN_NAME.fullmatch(file.name) for file in unlabelled}
        cases = [case(file, match[1]) for file, match in names.items() if match]
        unlabelled = [file for file, match in names.items() if not match]
    if unlabelled:
        log.warning(
            "Skipping %s in %s with no label, such as %r. "
            "Put images in a folder for each class, or name them like cat.0.jpg.",
            *(counted(len(unlabelled), "file"), folder, unlabelled[0].name),
        )
    return cases
