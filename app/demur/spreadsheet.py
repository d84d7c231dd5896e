"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

ENCODING = "utf-8-sig"  # without the mark, Excel garbles accents
FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run a label or a file name such as "=cmd|..." as a formula.
    if isinstance(value, str) and value.lstrip("'").lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def as_written(cell: str) -> str:
    """The text that `write_csv` was given, without the quote that keeps it from running."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").lstrip().startswith(FORMULA_STARTS) else cell
