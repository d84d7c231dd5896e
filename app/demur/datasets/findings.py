"""Read a table of findings: a column for each, or one column of lists such as `Effusion|Mass`."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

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
from demur.datasets.finding_cells import NO_FINDING, answer_in, is_blank, is_unknown, read_lists
from demur.datasets.labels import Labelled, Labels, clean_label, require_one_spelling
from demur.datasets.layouts import known_ones_first, require_a_table, require_images, table_of_an_export, with_groups
from demur.datasets.rows import read_rows
from demur.datasets.table import SKIP, images_in_rows
from demur.errors import DataError
from demur.spelling import bare_label, spelt_as
from demur.wording import listed

log = logging.getLogger(__name__)

Known = dict[str, bool]  # an image's findings. Those that it leaves out are unknown.

LIST_NAMES = (r"findings|tags",)
BOOKKEEPING = r"k?fold|is(train|val|valid|test)|index|unnamed\d*|id|time|reviewed|unlabell?ed|followup"
NO_FINDINGS_COLUMN = rf"{NOT_LABELS}|(is)?(fe)?male|{BOOKKEEPING}"
ANSWER_COLUMN = r"(is)?present|value|answer|label"  # in a table with a row for each image and finding
BLANK_IS_ABSENT = "absent"
# The share of a column's cells that say yes or no. Where most do, the others are mistakes.
MOSTLY = 0.9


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
    rows = _with_ticks_as_ones(header, rows)
    columns = _choose_columns(header, rows, table, labels, file)
    report_columns(columns, header, list(rows.values()), file)

    read = _from_lists if columns.label else _from_columns
    names, by_line = read(rows, columns, labels, file, blank_is_absent=table.blank == BLANK_IS_ABSENT)
    _report_counts(names, list(by_line.values()))
    truths = {
        line: {"label": _in_words(known, names), "findings": known}
        for line, known in by_line.items()
        if known or table.blank != SKIP
    }
    images = images_in_rows(file, table, rows, columns, truths)
    require_images(images, data, table)
    return Labelled(with_groups(images, table), names)


def _with_ticks_as_ones(header: Sequence[str], rows: Mapping[int, Row]) -> dict[int, Row]:
    """An x is a tick only where the column has nothing else. Beside 1 and 0 it may mean "not assessed"."""
    ticked = [
        name for name in header if {row[name].lower() for row in rows.values() if not is_unknown(row[name])} == {"x"}
    ]
    return {line: {**row, **{name: "1" for name in ticked if row[name].lower() == "x"}} for line, row in rows.items()}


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
        if not table.label_column:
            _require_one_list(of_lists, others, candidates, file)
        return replace(columns, label=of_lists)
    if doubtful := [name for name in others if 0 < shares[name] < MOSTLY]:
        log.warning("Not taken as findings, since some cells say neither yes nor no: %s.", listed(doubtful))
    return replace(columns, one_hot=tuple(candidates))


def _require_one_list(of_lists: str, others: Sequence[str], candidates: Sequence[str], file: Path) -> None:
    """What a list does not name is absent, so no other column may have a say."""
    stem = bare(of_lists).rstrip("s0123456789")
    further = [name for name in others if name != of_lists and bare(name).rstrip("s0123456789") == stem]
    further += [name for name in candidates if re.fullmatch(ANSWER_COLUMN, bare(name))]
    if further:
        raise DataError(
            f"{file} gives its findings in {listed([of_lists, *further])} together. "
            f"Give each image one list, or a column for each finding. If {of_lists} says it all, pass --label-column."
        )


def _share_of_answers(name: str, rows: Mapping[int, Row]) -> float:
    """Among its cells that say anything. It is 0 for a column whose name shows that it is no finding."""
    is_our_own = name in (SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS)
    if is_our_own or re.fullmatch(NO_FINDINGS_COLUMN, bare(name)) or NO_FINDING.fullmatch(bare_label(name)):
        return 0
    cells = [row[name] for row in rows.values() if not is_unknown(row[name])]
    return sum(answer_in(cell) is not None for cell in cells) / max(1, len(cells))


def _from_columns(
    rows: Mapping[int, Row], columns: Columns, labels: Labels, file: Path, *, blank_is_absent: bool
) -> tuple[tuple[str, ...], dict[int, Known]]:
    if repeated := [name for name, count in Counter(columns.one_hot).items() if count > 1]:
        raise DataError(f"{file} has two columns named {repeated[0]}.")
    require_one_spelling(map(clean_label, columns.one_hot), file)
    column_of = {spelt_as(clean_label(name), labels.names or labels.known): name for name in columns.one_hot}
    names = labels.names or known_ones_first(list(column_of), labels.known)
    if lacking := [name for name in names if name not in column_of]:
        raise DataError(f"{file} has no column for {listed(lacking)}. Add it, blank where it is unknown.")

    by_line: dict[int, Known] = {line: {} for line in rows}
    for line, row in rows.items():
        for name in names:
            cell = row[column_of[name]]
            if (answer := answer_in(cell)) is not None:
                by_line[line][name] = answer
            elif blank_is_absent and is_blank(cell):
                by_line[line][name] = False
            elif not is_unknown(cell):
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
    cells = {line: clean_label(row[columns.label]) for line, row in rows.items()}
    told = {line: cell for line, cell in cells.items() if not is_unknown(cell) or (blank_is_absent and is_blank(cell))}
    lists = read_lists({cell: f"{file}, line {line}" for line, cell in reversed(told.items())}, known)

    counts = Counter(name for cell in told.values() for name in lists[cell].present | lists[cell].doubted)
    require_one_spelling(counts, file)
    names = labels.names or known_ones_first(sorted(counts), labels.known)
    if not names or (counts and counts.keys().isdisjoint(names)):
        it_has = listed(sorted(counts)) or "no other either"
        raise DataError(f"The column {columns.label} of {file} names none of the findings. It has {it_has}.")
    if ignored := sorted(counts.keys() - set(names)):
        log.warning(
            "Ignoring %s. If one is another spelling of a finding, its images count as without.", listed(ignored, 20)
        )
    by_line: dict[int, Known] = {line: {} for line in rows}
    for line, cell in told.items():
        present, doubted = lists[cell]
        by_line[line] = {name: name in present for name in names if name not in doubted}
    return names, by_line


def _report_counts(names: Sequence[str], images: Sequence[Known]) -> None:
    """So that a column which is no finding, or a blank which means absent, shows at once."""
    answers = {name: Counter(known.get(name) for known in images) for name in names}
    figures = [f"{name} {its[True]:,}/{its[False]:,}/{its[None]:,}" for name, its in answers.items()]
    log.info("Findings, as present/absent/unknown: %s.", listed(figures, 30))
    if never_absent := [name for name, its in answers.items() if its[True] and its[None] and not its[False]]:
        log.warning(
            "No image is marked as without %s. If a blank means absent, pass --blank absent. -1 is always unknown.",
            listed(never_absent),
        )


def _in_words(known: Known, names: Sequence[str]) -> str:
    return "|".join(name if name in known else f"{name}?" for name in names if known.get(name, True)) or "No Finding"
