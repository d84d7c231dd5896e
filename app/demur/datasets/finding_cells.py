"""What a table's cell says of findings: yes, no or unknown for one, or a list of those that are present."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import NamedTuple

from demur.datasets.cells import BLANK, COMMAS, unpacked
from demur.errors import DataError
from demur.spelling import bare_label, spelt_as

log = logging.getLogger(__name__)

# As R and PostgreSQL shorten them, and as a spreadsheet saves them in its user's language.
TRUE, FALSE = r"t(rue)?|wahr|vrai|vero|verdadei?ro|waar", r"f(alse)?|falsch|faux|falso|onwaar"
PRESENT = re.compile(rf"1([.,]0+)?|{TRUE}|y(es)?|present|pos(itive)?")
ABSENT = re.compile(rf"0([.,]0+)?|{FALSE}|no?|absent|neg(ative)?")
DOUBT = re.compile(r"^\?+\s*|\s*(\?+|\(\?\))$")  # as in Mass?, ?Mass and Mass (?)
UNCERTAIN = re.compile(r"[-\N{MINUS SIGN}]1([.,]0+)?|\?|unknown|uncertain|unlabell?ed")
NO_FINDING = re.compile(r"no ?(findings?|abnormalit(y|ies))|none|normal|nothing|healthy|negative|-")
ANSWERS_BY_NAME = re.compile(r"""\{.*["']\s*:\s*(true|false|[01])\b.*""", re.IGNORECASE | re.DOTALL)
JOINED_IN_WORDS = re.compile(r"\s+and\s+|[+&/]|\s")


class Listed(NamedTuple):
    present: set[str]
    doubted: set[str]


def answer_in(cell: str) -> bool | None:
    if PRESENT.fullmatch(_plain(cell)):
        return True
    return False if ABSENT.fullmatch(_plain(cell)) else None


def is_unknown(cell: str) -> bool:
    return bool(BLANK.fullmatch(cell) or UNCERTAIN.fullmatch(_plain(cell)))


def is_blank(cell: str) -> bool:
    """A formula that failed is not."""
    return bool(BLANK.fullmatch(cell)) and not cell.startswith("#")


def read_lists(cells: Mapping[str, str], known: Collection[str]) -> dict[str, Listed]:
    """`cells` has each distinct cell of a column, with where it first stands. `known` are the model's findings."""
    separator = _separator(cells.keys() - set(known), known)
    items = {cell: _items(cell, separator, known) for cell in cells}
    _refuse_rows_of_answers(items, cells)
    names = {_undoubted(item, known) for its in items.values() for item in its} | set(known)
    lists = {cell: _listed(_split_at_commas(items[cell], names, known), known, cells[cell]) for cell in cells}
    _warn_of_unsplit_lists({name for each in lists.values() for name in each.present}, known)
    return lists


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower()


def _separator(cells: Collection[str], known: Collection[str]) -> str:
    """One for the whole column, since a name may hold a comma or a space."""
    plain = [cell for cell in cells if unpacked(cell) == [cell] and not NO_FINDING.fullmatch(bare_label(cell))]
    if any("|" in cell for cell in plain):
        return r"\|"
    if any(re.search(COMMAS, cell) for cell in plain):
        return COMMAS
    phrases = [[_undoubted(word, known) for word in cell.split()] for cell in plain]
    alone = {words[0] for words in phrases if len(words) == 1} | set(known)
    in_lists = [word for words in phrases if len(words) > 1 for word in words]
    if in_lists and all(word.isdecimal() or word in alone for word in in_lists):
        log.info("The findings are taken to be listed with spaces between them.")
        return r"\s"
    return r"\|"


def _undoubted(item: str, known: Collection[str]) -> str:
    return item if item in known else spelt_as(DOUBT.sub("", item), known)


def _refuse_rows_of_answers(items: Mapping[str, list[str]], cells: Mapping[str, str]) -> None:
    """Such as [0, 1, 1], 011, or {"Mass": true}."""
    has_only_bits = all(re.fullmatch("[01]+", cell) for cell in items)
    have_one_length = len({len(its) for its in items.values()}) == 1
    for cell, its in items.items():
        are_answers = len(its) > 1 and all(answer_in(item.removesuffix(".")) is not None for item in its)
        is_a_row = are_answers and (have_one_length or len(set(its)) < len(its))
        if is_a_row or (has_only_bits and len(cell) > 1) or ANSWERS_BY_NAME.fullmatch(cell):
            raise DataError(
                f"{cells[cell]} has {cell[:50]!r}, which is no list of names. Give each finding its own column."
            )


def _items(cell: str, separator: str, known: Collection[str]) -> list[str]:
    if cell in known or NO_FINDING.fullmatch(bare_label(cell)):
        return [cell]
    if (items := unpacked(cell)) != [cell]:
        return items
    return [item.strip() for item in re.split(separator, cell) if item.strip()]


def _split_at_commas(items: list[str], names: Collection[str], known: Collection[str]) -> list[str]:
    """Where a column mixes its separators, and each part is a finding elsewhere."""
    result: list[str] = []
    for item in items:
        parts = [part.strip() for part in re.split(COMMAS, item)]
        are_findings = all(_undoubted(part, names) in names for part in parts)
        result += parts if are_findings and item not in known else [item]
    return result


def _listed(items: list[str], known: Collection[str], where: str) -> Listed:
    doubted = {item for item in items if DOUBT.search(item) and item not in known}
    names = {spelt_as(item, known) for item in items if item not in doubted}
    denials = {name for name in names if name not in known and NO_FINDING.fullmatch(bare_label(name))}
    if denials and names - denials:
        raise DataError(f"{where} has both {min(denials)!r} and {min(names - denials)!r}. Settle it on one.")
    if unclear := [item for item in items if item not in known and is_unknown(item)]:
        raise DataError(f"{where} lists {unclear[0]!r}. To say that one finding is unknown, write it as in Mass?")
    return Listed(names - denials, {_undoubted(item, known) for item in doubted})


def _warn_of_unsplit_lists(names: Collection[str], known: Collection[str]) -> None:
    parts_of = {name: [part for part in JOINED_IN_WORDS.split(name) if part] for name in set(names) - set(known)}
    are_combined = len(parts_of) > len({part for parts in parts_of.values() for part in parts})
    for name, parts in sorted(parts_of.items()):
        if len(parts) > 1 and (are_combined or sum(part in names for part in parts) > 1):
            log.warning("%r is taken as one finding. To list several, put | between them.", name)
            return
