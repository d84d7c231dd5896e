"""Read a table of findings: a column for each, or one column of lists such as `Effusion|Mass`."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from demur.datasets.cells import BLANK, MARKS, unpacked
from demur.datasets.columns import (
    NOT_LABELS,
    RANDOM_SAMPLE,
    SAMPLE_GAPS,
    SOURCE,
    SPLIT,
    Columns,
    Row,
    TableOptions,
    bare,
    choose_column,
    columns_of_images,
    label_names_for,
    report_columns,
)
from demur.datasets.labels import Labelled, Labels, clean_label, require_one_spelling
from demur.datasets.layouts import known_ones_first, require_a_table, require_images, table_of_an_export, with_groups
from demur.datasets.rows import read_rows
from demur.datasets.table import SKIP, images_in_rows
from demur.errors import DataError
from demur.spelling import bare_label, spelt_as
from demur.wording import listed

log = logging.getLogger(__name__)

Known = dict[str, bool]  # an image's findings. Those that it leaves out are unknown.

PRESENT = re.compile(r"1([.,]0+)?|true|yes|present")
ABSENT = re.compile(r"0([.,]0+)?|false|no|absent")
UNCERTAIN = re.compile(r"[-\N{MINUS SIGN}]1([.,]0+)?|\?|unknown")
NO_FINDING = re.compile(r"no ?findings?|none|normal|nothing")
LIST_NAMES = (r"findings|tags",)
NO_FINDINGS_COLUMN = rf"{NOT_LABELS}|(k?fold|isvalid|index|unnamed\d*)|id|time"
BLANK_IS_ABSENT = "absent"
# Shares of a column's cells that say yes or no. Where most do, the others are mistakes.
MOSTLY, PARTLY = 0.9, 0.3
FREE_TEXT = re.compile(r"\s+and\s+|[+&/]|\s")


def read_findings(data: Path, table: TableOptions, labels: Labels) -> Labelled:
    file = table_of_an_export(data) or data
    if file.is_dir() or file.suffix == ".npz":
        raise DataError(f"Findings come from a table, and {data} is none. Give the CSV file.")
    require_a_table(file)
    if table.blank not in (None, SKIP, BLANK_IS_ABSENT):
        raise DataError(f"For findings, a blank is unknown. --blank takes absent or {SKIP}, not {table.blank!r}.")
    header, rows = read_rows(file, table)
    if not rows:
        raise DataError(f"Found no labelled images in {data}.")
    header = [name for name in header if name]
    columns = _choose_columns(header, rows, table, labels, file)
    report_columns(columns, header, list(rows.values()), file)

    read = _from_lists if columns.label else _from_columns
    names, by_line = read(rows, columns, labels, file, blank_is_absent=table.blank == BLANK_IS_ABSENT)
    truths = {
        line: {"label": _in_words(known, names), "findings": known}
        for line, known in by_line.items()
        if known or table.blank != SKIP
    }
    images = images_in_rows(file, table, rows, columns, truths)
    require_images(images, data, table)
    return Labelled(with_groups(images, table), names)


def _choose_columns(
    header: Sequence[str], rows: Mapping[int, Row], table: TableOptions, labels: Labels, file: Path
) -> Columns:
    """Columns that have the findings' own names come first, then a column of lists, then all that say yes or no."""
    columns = columns_of_images(header, list(rows.values()), table, file)
    others = [name for name in header if name not in (columns.path, columns.group)]
    named = [name for name in others if spelt_as(clean_label(name), labels.names or ()) in (labels.names or ())]
    if named and not table.label_column:
        return replace(columns, one_hot=tuple(named))

    shares = {name: _share_of_answers(name, rows) for name in others}
    candidates = [name for name in others if shares[name] >= MOSTLY]
    not_candidates = header if table.label_column else [name for name in others if name not in candidates]
    of_lists = choose_column(
        not_candidates, "--label-column", table.label_column, (*LIST_NAMES, *label_names_for(header)), file
    )
    if of_lists is None and not candidates:
        raise DataError(
            f"{file} has neither columns of 0 and 1 nor a column of lists among {listed(header, 20)}. "
            "Name that with --label-column."
        )
    if of_lists in candidates:
        return replace(columns, one_hot=(of_lists,))
    if of_lists and len(candidates) > 1 and not table.label_column:
        raise DataError(
            f"{file} may give its findings in {of_lists}, or in {listed(candidates)}. "
            "Pass --label-column for the first, or name the others in --labels."
        )
    if of_lists:
        return replace(columns, label=of_lists)
    if doubtful := [name for name in others if PARTLY <= shares[name] < MOSTLY]:
        log.warning("Not taken as findings, since some cells say neither yes nor no: %s.", listed(doubtful))
    return replace(columns, one_hot=tuple(candidates))


def _share_of_answers(name: str, rows: Mapping[int, Row]) -> float:
    """Among its cells that say anything. It is 0 for a column whose name shows that it is no finding."""
    is_our_own = name in (SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS)
    if is_our_own or re.fullmatch(NO_FINDINGS_COLUMN, bare(name)) or NO_FINDING.fullmatch(bare_label(name)):
        return 0
    cells = [row[name] for row in rows.values() if not _is_unknown(row[name])]
    return sum(_answer_in(cell) is not None for cell in cells) / max(1, len(cells))


def _answer_in(cell: str) -> bool | None:
    text = unicodedata.normalize("NFKC", cell).lower()
    if PRESENT.fullmatch(text):
        return True
    return False if ABSENT.fullmatch(text) else None


def _is_unknown(cell: str) -> bool:
    return bool(BLANK.fullmatch(cell) or UNCERTAIN.fullmatch(unicodedata.normalize("NFKC", cell).lower()))


def _from_columns(
    rows: Mapping[int, Row], columns: Columns, labels: Labels, file: Path, *, blank_is_absent: bool
) -> tuple[tuple[str, ...], dict[int, Known]]:
    require_one_spelling(map(clean_label, columns.one_hot), file)
    column_of = {spelt_as(clean_label(name), labels.names or labels.known): name for name in columns.one_hot}
    names = labels.names or known_ones_first(list(column_of), labels.known)
    if lacking := [name for name in names if name not in column_of]:
        raise DataError(f"{file} has no column for {listed(lacking)}. Add it, blank where it is unknown.")

    by_line: dict[int, Known] = {line: {} for line in rows}
    for line, row in rows.items():
        for name in names:
            cell = row[column_of[name]]
            if (answer := _answer_in(cell)) is not None:
                by_line[line][name] = answer
            elif blank_is_absent and BLANK.fullmatch(cell):
                by_line[line][name] = False
            elif not _is_unknown(cell):
                raise DataError(
                    f"{file}, line {line}: {name} is {cell[:50]!r}, not 1, 0, or -1 or blank for unknown. "
                    "If it is no finding, name those that are in --labels."
                )
    return names, by_line


def _from_lists(
    rows: Mapping[int, Row], columns: Columns, labels: Labels, file: Path, *, blank_is_absent: bool
) -> tuple[tuple[str, ...], dict[int, Known]]:
    """What a list does not name is absent."""
    assert columns.label
    known = labels.names or labels.known
    lists: dict[int, set[str] | None] = {}
    for line, row in rows.items():
        cell = clean_label(row[columns.label])
        is_unknown = _is_unknown(cell) and not (blank_is_absent and BLANK.fullmatch(cell))
        lists[line] = None if is_unknown else _listed_in(cell, known, f"{file}, line {line}")

    counts = Counter(name for named in lists.values() for name in named or ())
    require_one_spelling(counts, file)
    _warn_of_unsplit_lists(counts)
    names = labels.names or known_ones_first(sorted(counts), labels.known)
    if not names or (counts and counts.keys().isdisjoint(names)):
        it_has = listed(sorted(counts)) or "no other either"
        raise DataError(f"The column {columns.label} of {file} names none of the findings. It has {it_has}.")
    if ignored := sorted(counts.keys() - set(names)):
        log.warning(
            "Ignoring %s. If one is another spelling of a finding, its images count as without.", listed(ignored, 20)
        )
    return names, {
        line: {} if named is None else {name: name in named for name in names} for line, named in lists.items()
    }


def _listed_in(cell: str, known: Collection[str], where: str) -> set[str]:
    items = [cell] if cell in known else unpacked(cell)
    if items == [cell] and cell not in known:
        separator = r"\|" if "|" in cell else MARKS
        items = [item.strip() for item in re.split(separator, cell) if item.strip()]
    names = {spelt_as(item, known) for item in items}
    denials = {name for name in names if name not in known and NO_FINDING.fullmatch(bare_label(name))}
    if denials and names - denials:
        raise DataError(f"{where} has both {min(denials)!r} and {min(names - denials)!r}. Settle it on one.")
    return names - denials


def _warn_of_unsplit_lists(names: Collection[str]) -> None:
    for name in names:
        parts = [part for part in FREE_TEXT.split(name) if part]
        if len(parts) > 1 and all(part in names for part in parts):
            log.warning("%r is taken as one finding. To list several, put | between them.", name)
            return


def _in_words(known: Known, names: Sequence[str]) -> str:
    return "|".join(name if name in known else f"{name}?" for name in names if known.get(name, True)) or "No Finding"
