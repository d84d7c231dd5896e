"""Read cases from a CSV file, as spreadsheets save it."""

import csv
import logging
from collections.abc import Iterator
from io import StringIO
from itertools import zip_longest
from pathlib import Path

import charset_normalizer

from demur.datasets.cases import PART_NAMES, Case, clean_label
from demur.errors import DataError
from demur.spreadsheet import as_written

log = logging.getLogger(__name__)

COLUMNS = ("path", "label", "group", "split")
# `demur verdicts` writes a table of this name, with these further columns.
EXPORT_NAME, RANDOM_SAMPLE, SAMPLE_GAPS = "labels.csv", "random_sample", "sample_gaps"
EXPORTED_COLUMNS = ("source", "time", RANDOM_SAMPLE, SAMPLE_GAPS)
YES, NO = ("true", "yes", "1"), ("false", "no", "0")
DELIMITERS = ",;\t|"
MISSING = {"", "n/a", "#n/a", "na", "nan", "null", "-", "--", "?", "none", "unknown", "missing"}


def read_table(file: Path) -> list[Case]:
    text = charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    cases = []
    try:
        for line, row in _rows(str(text or ""), file):
            cases.append(_case(row, file, f"{file}, line {line}"))
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Look for a quote that is never closed.") from None
    if len({case.part is None for case in cases}) > 1:
        unsplit = next(case for case in cases if case.part is None)
        raise DataError(f"{file}: {unsplit.name} has no split, though others have. Fill the column or remove it.")
    return cases


def _rows(text: str, file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line with `path` and `label`, which also shows the delimiter."""
    lines = StringIO(text, newline=None).readlines()
    for skipped, line in enumerate(lines):
        for delimiter in DELIMITERS:
            header = [
                name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            if {"path", "label"} <= set(header):
                _check_header(header, file)
                reader = csv.reader(lines[skipped + 1 :], delimiter=delimiter, skipinitialspace=True)
                for cells in reader:
                    number, cells = skipped + 1 + reader.line_num, [cell.strip() for cell in cells]
                    if any(cells[len(header) :]):
                        raise DataError(
                            f"{file}, line {number} has more cells than the header. Quote any {delimiter!r}."
                        )
                    if any(cells) and [cell.lower() for cell in cells] != header:
                        yield number, dict(zip_longest(header, cells[: len(header)], fillvalue=""))
                return
    raise DataError(f"{file} has no header with the columns path and label. Give a CSV file, an .npz or a folder.")


def _check_header(header: list[str], file: Path) -> None:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise DataError(f"{file} has two columns named {twice[0]}.")
    if ignored := [name for name in header if name and name not in COLUMNS + EXPORTED_COLUMNS]:
        log.warning("Ignoring the columns %s. A column of patient ids must be named group.", ignored)


def _case(row: dict[str, str], file: Path, where: str) -> Case:
    path, label, group, split = (as_written(row.get(column, "")) for column in COLUMNS)
    if not path or not label or label.startswith("#N/A"):
        raise DataError(f"{where} has no {'label' if path else 'path'}. Fill it in or delete the line.")
    if "\n" in path + label + group:
        raise DataError(f"{where} ends a cell that spans lines. Look for a quote that is never closed.")
    if split and split.lower() not in PART_NAMES:
        raise DataError(f"{where}: the split {split!r} is not train, val, calibration or test.")
    if (drawn := row.get(RANDOM_SAMPLE, YES[0]).lower()) not in YES + NO:
        raise DataError(f"{where}: {RANDOM_SAMPLE} must be true or false, not {drawn!r}.")
    return Case(
        name=path,
        source=file.parent / path.replace("\\", "/"),
        label=clean_label(label),
        group=None if group.lower() in MISSING else group.casefold(),
        part=PART_NAMES.get(split.lower()),
        group_missing="group" in row and group.lower() in MISSING,
        random_sample=drawn in YES,
        sample_gaps=int(row[SAMPLE_GAPS]) if row.get(SAMPLE_GAPS, "").isdecimal() else 0,
    )
