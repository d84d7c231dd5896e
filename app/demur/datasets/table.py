"""Read cases from a CSV file, as spreadsheets and challenges publish it."""

import csv
from collections.abc import Sequence
from io import StringIO
from itertools import zip_longest
from pathlib import Path

from demur.datasets.cases import PART_NAMES, Case, clean_label
from demur.datasets.columns import BINARY, Columns, Row, TableOptions, bare, choose_columns, could_be_header
from demur.datasets.finding import Finder
from demur.datasets.labels import read_text
from demur.errors import DataError
from demur.spreadsheet import as_written
from demur.wording import counted

# `demur verdicts` writes a table of this name, with these further columns.
EXPORT_NAME, RANDOM_SAMPLE, SAMPLE_GAPS = "labels.csv", "random_sample", "sample_gaps"
SPLIT = "split"
YES, NO = ("true", "yes", "1"), ("false", "no", "0")
DELIMITERS = ",;\t|"
MISSING = {"", "n/a", "#n/a", "na", "nan", "null", "-", "--", "?", "none", "unknown", "missing"}
MAX_TITLE_LINES = 100


def read_table(file: Path, options: TableOptions) -> list[Case]:
    try:
        header, rows = _read_rows(file, options)
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Look for a quote that is never closed.") from None
    columns = choose_columns([name for name in header if name], list(rows.values()), options, file)
    _require_one_label_each(rows, columns, file)
    finder = Finder(options.images or [file.parent])
    cases = [_case(row, columns, finder, f"{file}, line {line}") for line, row in rows.items()]
    if len({case.part is None for case in cases}) > 1:
        unsplit = next(case for case in cases if case.part is None)
        raise DataError(f"{file}: {unsplit.name} has no split, though others have. Fill the column or remove it.")
    return cases


def _read_rows(file: Path, options: TableOptions) -> tuple[list[str], dict[int, Row]]:
    """The header, and each row by its line number."""
    lines = StringIO(read_text(file), newline=None).readlines()
    skipped, delimiter, header = _find_header(lines, options, file)
    reader, rows = csv.reader(lines[skipped + 1 :], delimiter=delimiter, skipinitialspace=True), {}
    for cells in reader:
        number, cells = skipped + 1 + reader.line_num, [as_written(cell.strip()) for cell in cells]
        if any(cells[len(header) :]):
            raise DataError(f"{file}, line {number} has more cells than the header. Quote any {delimiter!r}.")
        if any(cells) and [cell.lower() for cell in cells] != [name.lower() for name in header]:
            rows[number] = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
    return header, rows


def _find_header(lines: Sequence[str], options: TableOptions, file: Path) -> tuple[int, str, list[str]]:
    """The first line that names a column of images, which also shows the delimiter."""
    for skipped, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if could_be_header(cells, options):
                is_demurs_own = {bare(name): name for name in (SPLIT, RANDOM_SAMPLE, SAMPLE_GAPS)}
                header = [is_demurs_own.get(bare(cell), cell) for cell in cells]
                if header.count(SPLIT) > 1:
                    raise DataError(f"{file} has two columns named {SPLIT}.")
                return skipped, delimiter, header
    wanted = f"the column {options.path_column!r}" if options.path_column else "the columns path and label"
    begins = f" It begins {lines[0].strip()[:100]!r}." if lines and lines[0].strip().isprintable() else ""
    raise DataError(f"{file} has no header with {wanted}.{begins} Name others with --path-column and --label-column.")


def _require_one_label_each(rows: dict[int, Row], columns: Columns, file: Path) -> None:
    if columns.label is None:
        several = [line for line, row in rows.items() if len(_marked(row, columns)) > 1]
    else:
        values = {row[columns.label] for row in rows.values()}
        # A bar in a label is a list only if one of its items is a label too, or the column's name says so.
        is_plural = bare(columns.label).endswith("labels")
        lists = {value for value in values if "|" in value and (is_plural or values & set(value.split("|")))}
        several = [line for line, row in rows.items() if row[columns.label] in lists]
    if several:
        raise DataError(
            f"{file} is multi-label: {counted(len(several), 'row')} of {len(rows):,} name several findings, "
            f"first on line {several[0]}. Demur gives an image one class: remove those rows, "
            "or pick one finding with --label-column."
        )


def _marked(row: Row, columns: Columns) -> list[str]:
    return [name for name in columns.one_hot if BINARY[row[name].lower()]]


def _case(row: Row, columns: Columns, finder: Finder, where: str) -> Case:
    path, split = row[columns.path], row.get(SPLIT, "")
    label = row[columns.label] if columns.label else "".join(_marked(row, columns))
    group = row[columns.group] if columns.group else ""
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
        source=finder.find(path, where),
        label=clean_label(label),
        group=None if group.lower() in MISSING else group.casefold(),
        part=PART_NAMES.get(split.lower()),
        group_missing=columns.group is not None and group.lower() in MISSING,
        random_sample=drawn in YES,
        sample_gaps=int(row[SAMPLE_GAPS]) if row.get(SAMPLE_GAPS, "").isdecimal() else 0,
    )
