"""What a table's cell says about an image's class. It may name one, several, or none."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable

log = logging.getLogger(__name__)

# As pandas, R, Excel and databases write a cell with nothing in it.
BLANK = re.compile(r"|nan|nat|<na>|n/?a|null|\\n|#(n/[abd]|nv|\w+[!?]).*", re.IGNORECASE)
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(\s*['\"].*\)", re.DOTALL)
# A quoted text, and the colon that would make it a key.
QUOTED = re.compile(r"""("(?:[^"\\\n]|\\["\\/]|\\u[0-9a-f]{4})*"|'(?:[^'\\\n]|\\['\\])*')\s*(:?)""", re.IGNORECASE)
BYTES = re.compile(r"b'([^']*)'")
# As torch and NumPy print one value, perhaps with its device or type.
BOXED = re.compile(r"\b(?:tensor|np\.(?:u?int\d+|float\d+|str_))\(([^()]*?)(?:, \w+=[^()]*)?\)")
# Label Studio's rating, and the last step of a single path through its taxonomy.
CHOSEN = re.compile(r'\[\{"rating":\s*(\d+)\}\]|\[\{"taxonomy":\s*\[\[(?:[^][]*,)?\s*"([^"\\]*)"\]\]\}\]')
NUMBERS = re.compile(r"\[[-\d.,\s]*\]|\{[-\d.,\s]*\}|\([-\d.\s]+,[-\d.,\s]*\)|set\(\)")
MARKS = "[,;|]"
JOINED_LOOSELY = r"\s+and\s+|[\s+&/]+"
JOINED_ANYHOW = r"[\s,;]+"


def classes_in(cells: Iterable[str], *, known: Collection[str], is_plural: bool) -> dict[str, list[str]]:
    """For each cell, the classes that it names. A `known` label is one, whatever it looks like.

    `is_plural` says that the column's name promises lists.
    """
    distinct = set(cells)
    items = {cell: [cell] if cell in known else _unpacked(cell) for cell in distinct}
    alone = {named[0] for named in items.values() if len(named) == 1} | set(known)
    for cell in distinct - set(known):
        if items[cell] == [cell]:
            items[cell] = _separated(cell, alone, is_plural=is_plural)
    of_shared_items = _made_of_shared_items(distinct, JOINED_ANYHOW if is_plural else MARKS)
    for cell in sorted(distinct - set(known)):
        if items[cell] == [cell] and (cell in of_shared_items or _may_be_a_list(cell, alone)):
            log.warning("The label %r may name several classes. It is taken as one of its own.", cell)
            break
    return items


def _unpacked(cell: str) -> list[str]:
    """From JSON, as Label Studio writes several choices, or from a list as Python and NumPy print it."""
    if BLANK.fullmatch(cell):
        return []
    if boxed := BOXED.fullmatch(cell):
        return _unpacked(f"[{boxed[1].strip('[]')}]")
    if BRACKETED.fullmatch(cell) or cell.startswith("(np."):
        cell = BOXED.sub(r"\1", cell)
    if single := BYTES.fullmatch(cell) or CHOSEN.fullmatch(cell):
        return list(filter(None, single.groups()))
    if NUMBERS.fullmatch(cell):
        return re.findall(r"[-\d.]+", cell)
    if BRACKETED.fullmatch(cell) and (quoted := QUOTED.findall(cell)):
        texts = [ast.literal_eval(text.replace("\\/", "/")) for text, colon in quoted if not colon]
        return list(dict.fromkeys(filter(None, texts)))
    if cell.startswith("[") and BRACKETED.fullmatch(cell):
        return [item.strip() for item in cell[1:-1].split(",") if not BLANK.fullmatch(item.strip())]
    return [] if cell == "()" else [cell]


def _separated(cell: str, alone: Collection[str], *, is_plural: bool) -> list[str]:
    """A bar is rare in a name, so little makes it a list. A comma is not, so each item must be a label itself."""
    by_bar, by_comma = _items(cell, r"\|"), _items(cell, "[,;]")
    if len(by_bar) > 1 and (is_plural or any(item in alone for item in by_bar)):
        return by_bar
    if len(by_comma) > 1 and not _is_number(cell) and all(item in alone for item in by_comma):
        return by_comma
    return [cell]


def _made_of_shared_items(cells: Iterable[str], separator: str) -> set[str]:
    """The cells whose every item is in another cell too, as in `a,b`, `b,c` and `a,c`."""
    items = {cell: set(_items(cell, separator)) for cell in cells if not _is_number(cell)}
    cells_with = Counter(item for own in items.values() for item in own)
    return {cell for cell, own in items.items() if len(own) > 1 and all(cells_with[item] > 1 for item in own)}


def _may_be_a_list(cell: str, alone: Collection[str]) -> bool:
    by_mark, loosely = _items(cell, MARKS), _items(cell, JOINED_LOOSELY)
    joins_a_label = len(by_mark) > 1 and any(item in alone for item in by_mark) and not _is_number(cell)
    return joins_a_label or (len(loosely) > 1 and all(item in alone for item in loosely))


def _items(cell: str, separator: str) -> list[str]:
    return [item.strip() for item in re.split(separator, cell) if item.strip()]


def _is_number(cell: str) -> bool:
    """As a spreadsheet writes 1.0 where the comma is the decimal sign."""
    return bool(re.fullmatch(r"-?\d+,0+", cell))
