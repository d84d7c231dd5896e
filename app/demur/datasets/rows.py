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
MAX_TITLE_LINES, MAX_HEADER_LINES = 100, 50  # a heading may hold line breaks
UNCLOSED = "Look for a quote that is never closed."


def read_rows(file: Path, options: TableOptions) -> tuple[list[str], dict[int, Row]]:
    """The header, and each row by the line on which it begins."""
    lines = StringIO(read_text(file, options.encoding), newline=None).readlines()
    title_lines, delimiter = _find_header(lines, options, file)
    records = _records(lines[title_lines:], title_lines + 1, delimiter, file)
    _, headings = next(records)
    header, rows = _column_names(headings, file), {}
    for line, cells in records:
        if any(cells[len(header) :]):
            raise DataError(f"{file}, line {line} has more cells than the header. Quote any {delimiter!r}.")
        repeats_the_header = [cell.lower() for cell in cells] == [name.lower() for name in headings]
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
            if len(own_lines := lines[line - first_line : reader.line_num]) > 1:
                _require_no_swallowed_rows(own_lines, cells, delimiter)
            yield line, [as_written(cell.strip()) for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(f"{file}, line {line} is not valid CSV: {error}. {UNCLOSED}") from None


def _require_no_swallowed_rows(lines: Sequence[str], cells: Sequence[str], delimiter: str) -> None:
    """A stray quote may be closed by one in a later row. A strict reader sees that, and raises `csv.Error`."""
    last_filled = max((place for place, cell in enumerate(cells) if cell), default=0)
    ends_in_a_whole_row = lines[-1].count(delimiter) >= last_filled
    if ends_in_a_whole_row:  # otherwise be lenient, as with a space after the quote
        next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))


def _column_names(headings: Sequence[str], file: Path) -> list[str]:
    own_spelling = {bare(name): name for name in (SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS)}
    names = [own_spelling.get(bare(heading), heading.replace("\n", " ")) for heading in headings]
    if names.count(SPLIT) > 1:
        raise DataError(f"{file} has two columns named {SPLIT}.")
    return names


def _find_header(lines: Sequence[str], options: TableOptions, file: Path) -> tuple[int, str]:
    """How many lines come before the first row that names a column of images, and the delimiter that it shows."""
    for before in range(min(len(lines), MAX_TITLE_LINES)):
        text = "".join(lines[before : before + MAX_HEADER_LINES])[: csv.field_size_limit()]
        for delimiter in sorted(DELIMITERS, key=lines[before].count, reverse=True):
            cells = next(csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True), [])
            if could_be_header([cell.strip() for cell in cells], options):
                return before, delimiter
    wanted = f"the column {options.path_column!r}" if options.path_column else "the columns path and label"
    begins = f" It begins {lines[0].strip()[:100]!r}." if lines and lines[0].strip().isprintable() else ""
    raise DataError(f"{file} has no header with {wanted}.{begins} Name others with --path-column and --label-column.")
