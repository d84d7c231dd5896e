"""Read a CSV file as spreadsheets save it: with any delimiter, and perhaps a title above its header."""

import csv
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import zip_longest
from pathlib import Path

from demur.datasets.columns import RANDOM_SAMPLE, SAMPLE_GAPS, SOURCE, SPLIT, Row, TableOptions, bare, could_be_header
from demur.datasets.labels import read_text
from demur.errors import DataError
from demur.spreadsheet import as_written

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 100
UNCLOSED = "Look for a quote that is never closed."


def read_rows(file: Path, options: TableOptions) -> tuple[list[str], dict[int, Row]]:
    """The header, and each row by the line on which it begins."""
    lines = StringIO(read_text(file, options.encoding), newline=None).readlines()
    header_line, delimiter, header = _find_header(lines, options, file)
    rows = {}
    for line, cells in _records(lines[header_line:], header_line + 1, delimiter, file):
        if any(cells[len(header) :]):
            raise DataError(f"{file}, line {line} has more cells than the header. Quote any {delimiter!r}.")
        repeats_the_header = [cell.lower() for cell in cells] == [name.lower() for name in header]
        if any(cells) and not repeats_the_header:
            rows[line] = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
    return header, rows


def _records(lines: Sequence[str], first_line: int, delimiter: str, file: Path) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may span lines. If its quote is never closed, it would swallow all the rows after it."""
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if cells and reader.line_num > len(lines):  # it took in the empty line that was added
                raise DataError(f"{file}, line {line} opens a quote that is never closed.")
            yield line, [as_written(cell.strip()) for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(f"{file}, line {line} is not valid CSV: {error}. {UNCLOSED}") from None


def _find_header(lines: Sequence[str], options: TableOptions, file: Path) -> tuple[int, str, list[str]]:
    """The first line that names a column of images, which also shows the delimiter."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        line = line[: csv.field_size_limit()]
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if could_be_header(cells, options):
                own_spelling = {bare(name): name for name in (SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS)}
                header = [own_spelling.get(bare(cell), cell) for cell in cells]
                if header.count(SPLIT) > 1:
                    raise DataError(f"{file} has two columns named {SPLIT}.")
                return number, delimiter, header
    wanted = f"the column {options.path_column!r}" if options.path_column else "the columns path and label"
    begins = f" It begins {lines[0].strip()[:100]!r}." if lines and lines[0].strip().isprintable() else ""
    raise DataError(f"{file} has no header with {wanted}.{begins} Name others with --path-column and --label-column.")
