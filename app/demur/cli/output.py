"""Write one row for each file: as a table, CSV or JSON Lines."""

import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

from demur.errors import DemurError
from demur.spreadsheet import ENCODING, write_csv
from demur.storage import atomic_write

Format = Literal["table", "csv", "jsonl"]
Row = Mapping[str, Any]


def choose_format(asked: Format | None, out: Path | None) -> Format:
    if asked or out is None:
        return asked or "table"
    if out.suffix.lower() not in (".csv", ".jsonl"):
        raise DemurError(f"--out must end in .csv or .jsonl, unless --format says what {out} should hold.")
    return "csv" if out.suffix.lower() == ".csv" else "jsonl"


def write_rows(rows: Iterable[Row], columns: Sequence[str], kind: Format, out: Path | None) -> None:
    if out is None:
        _write(sys.stdout, rows, columns, kind)
        return
    with atomic_write(out) as file:
        text = io.TextIOWrapper(file, ENCODING if kind == "csv" else "utf-8", newline="")
        try:
            _write(text, rows, columns, kind)
        finally:
            text.detach()


def _write(file: TextIO, rows: Iterable[Row], columns: Sequence[str], kind: Format) -> None:
    if kind == "csv":
        write_csv(file, columns, rows)
    elif kind == "jsonl":
        file.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        lines = [list(columns), *([_shown(row.get(column)) for column in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        file.writelines("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def _shown(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else as_text(str(value))


def as_text(text: str) -> str:
    """A label or a file name must not steer the terminal."""
    return text if text.isprintable() else ascii(text)
