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

PRESENT = re.compile(r"1([.,]0+)?|true|y(es)?|present|pos(itive)?|x")
ABSENT = re.compile(r"0([.,]0+)?|false|no?|absent|neg(ative)?")
UNCERTAIN = re.compile(r"[-\N{MINUS SIGN}]1([.,]0+)?|\?|unknown|uncertain|unlabell?ed")
NO_FINDING = re.compile(r"no ?(findings?|abnormalit(y|ies))|none|normal|nothing|healthy|negative|-")
ANSWERS_BY_NAME = re.compile(r"""\{.*["']\s*:\s*(true|false|[01])\b.*""", re.IGNORECASE | re.DOTALL)
JOINED_IN_WORDS = re.compile(r"\s+and\s+|[+&/]|\s")


class Listed(NamedTuple):
    present: set[str]
    doubted: set[str]  # as in `Mass?`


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
    names = {item for its in items.values() for item in its} | set(known)
    lists = {cell: _listed(_split_at_commas(items[cell], names, known), known, cells[cell]) for cell in cells}
    for cell, where in cells.items():
        is_a_row_of_answers = len(items[cell]) > len(set(items[cell])) and set(items[cell]) <= {"0", "1", "0.", "1."}
        if is_a_row_of_answers or ANSWERS_BY_NAME.fullmatch(cell):
            raise DataError(f"{where} has {cell[:50]!r}, which is no list of names. Give each finding its own column.")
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
    lengths = {len(cell.split()) for cell in plain}
    words = {word for cell in plain for word in cell.split()}
    are_all_names = all(word.isdecimal() or spelt_as(word, known) in known for word in words)
    are_combined = not known and len(lengths) > 1 and len(plain) > len(words)
    if max(lengths, default=1) > 1 and (are_all_names or are_combined):
        log.info("The findings are taken to be listed with spaces between them.")
        return r"\s"
    return r"\|"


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
        result += parts if item not in known and all(spelt_as(part, names) in names for part in parts) else [item]
    return result


def _listed(items: list[str], known: Collection[str], where: str) -> Listed:
    doubted = {item for item in items if item.endswith("?") and item not in known}
    names = {spelt_as(item, known) for item in items if item not in doubted}
    denials = {name for name in names if name not in known and NO_FINDING.fullmatch(bare_label(name))}
    if denials and names - denials:
        raise DataError(f"{where} has both {min(denials)!r} and {min(names - denials)!r}. Settle it on one.")
    if unclear := [item for item in items if item not in known and is_unknown(item)]:
        raise DataError(f"{where} lists {unclear[0]!r}. To say that one finding is unknown, write it as in Mass?")
    return Listed(names - denials, {spelt_as(item.rstrip("? "), known) for item in doubted})


def _warn_of_unsplit_lists(names: Collection[str], known: Collection[str]) -> None:
    for name in sorted(set(names) - set(known)):
        parts = [part for part in JOINED_IN_WORDS.split(name) if part]
        if len(parts) > 1 and sum(part in names for part in parts) > 1:
            log.warning("%r is taken as one finding. To list several, put | between them.", name)
            return
