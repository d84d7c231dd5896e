"""What a table's cell says about an image's class. It may name one, several, or none."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable

log = logging.getLogger(__name__)

# Such as #N/A, #I/T, #DIV/0! and #¿NOMBRE?. Those with no slash or mark are listed.
EXCEL_ERROR = r"#(n/[abd].*|[^\W\d]/[^\W\d]{1,2}|\S+[!?].*|nv|yok|hiányzik|není_k_dispozici|nedostupný|getting_data)"
# As pandas, R, Excel and databases write a cell with nothing in it.
BLANK = re.compile(rf"|nan|nat|<na>|n/?a|n\.a\.?|null|\\n|\(blank\)|{EXCEL_ERROR}", re.IGNORECASE)
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(\s*['\"].*\)", re.DOTALL)
# A quoted text, and the colon that would make it a key.
QUOTED = re.compile(r"""("(?:[^"\\\n]|\\["\\/]|\\u[0-9a-f]{4})*"|'(?:[^'\\\n]|\\['\\])*')\s*(:?)""", re.IGNORECASE)
CALL_ON_A_LIST = re.compile(r"array\((\[.*\])(?:, dtype=[^()]*)?\)|c\((.*,.*)\)", re.DOTALL)  # NumPy's, and R's
BYTES = re.compile(r"b'([^']*)'")
# As torch and NumPy print one value, perhaps with its device or type.
BOXED = re.compile(r"\b(?:tensor|np\.(?:u?int\d+|float\d+|str_))\(([^()]*?)(?:, \w+=[^()]*)?\)")
# Label Studio's rating, and the last step of a single path through its taxonomy.
CHOSEN = re.compile(r'\[\{"rating":\s*(\d+)\}\]|\[\{"taxonomy":\s*\[\[(?:[^][]*,)?\s*("[^"]*")\]\]\}\]')
NUMBERS = re.compile(r"\[[-\d.,\s]*\]|\{[-\d.,\s]*\}|\([-\d.\s]+,[-\d.,\s]*\)|set\(\)")
INTERVAL = re.compile(r"[(\[][-\d.e+]+, ?[-\d.e+]+[])]")
COMMAS = "[,;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]"
MARKS = rf"{COMMAS}|\|"
JOINED_LOOSELY = r"\s+and\s+|[\s+&/]+"
JOINED_ANYHOW = r"[\s,;]+"


def classes_in(cells: Iterable[str], *, known: Collection[str], is_plural: bool) -> dict[str, list[str]]:
    """For each cell, the classes that it names. A `known` label is one, whatever it looks like.

    `is_plural` says that the column's name promises lists.
    """
    distinct = set(cells)
    known = {*known, *_intervals_among(distinct)}
    items = {cell: [cell] if cell in known else unpacked(cell) for cell in distinct}
    alone = {named[0] for named in items.values() if len(named) == 1} | known
    for cell in distinct - known - _halves_among(distinct):
        if items[cell] == [cell]:
            items[cell] = _separated(cell, alone, is_plural=is_plural)
    of_shared_items = _made_of_shared_items(distinct, JOINED_ANYHOW if is_plural else MARKS)
    for cell in sorted(distinct - known):
        if items[cell] == [cell] and (cell in of_shared_items or _may_be_a_list(cell, alone)):
            log.warning("The label %r may name several classes. It is taken as one of its own.", cell)
            break
    return items


def _intervals_among(cells: Collection[str]) -> list[str]:
    """R's `[0,10]` is no list where it stands beside `(10,20]`."""
    intervals = [cell for cell in cells if INTERVAL.fullmatch(cell)]
    has_a_half_open_one = any(cell[0] + cell[-1] in ("(]", "[)") for cell in intervals)
    return intervals if has_a_half_open_one else []


def _halves_among(cells: Collection[str]) -> set[str]:
    """Grades such as `1,5` and `2,5`, where no cell has a comma in any other way."""
    with_comma = {cell for cell in cells if "," in cell}
    are_halves = len(with_comma) > 1 and all(re.fullmatch(r"-?\d+,[05]0*", cell) for cell in with_comma)
    return with_comma if are_halves else set()


def unpacked(cell: str) -> list[str]:
    """From JSON, as Label Studio writes several choices, or from a list as Python and NumPy print it."""
    if BLANK.fullmatch(cell):
        return []
    if call := CALL_ON_A_LIST.fullmatch(cell):
        return unpacked(call[1] or f"[{call[2]}]")
    if boxed := BOXED.fullmatch(cell):
        return unpacked(f"[{boxed[1].strip('[]')}]")
    if BRACKETED.fullmatch(cell) or cell.startswith("(np."):
        cell = BOXED.sub(r"\1", cell)
    if chosen := CHOSEN.fullmatch(cell):
        return unpacked(f"[{chosen[1] or chosen[2]}]")
    if single := BYTES.fullmatch(cell):
        return [single[1]] if single[1] else []
    if NUMBERS.fullmatch(cell):
        return re.findall(r"[-\d.]+", cell)
    if BRACKETED.fullmatch(cell) and (quoted := QUOTED.findall(cell)):
        texts = [ast.literal_eval(text.replace("\\/", "/")) for text, colon in quoted if not colon]
        return list(dict.fromkeys(filter(None, texts)))
    if BRACKETED.fullmatch(cell) and not cell.startswith("("):
        return [item.strip() for item in cell[1:-1].split(",") if not BLANK.fullmatch(item.strip())]
    return [] if cell == "()" else [cell]


def _separated(cell: str, alone: Collection[str], *, is_plural: bool) -> list[str]:
    """A bar is rare in a name, so little makes it a list. A comma is not, so each item must be a label itself."""
    by_bar, by_comma = _items(cell, r"\|"), _items(cell, COMMAS)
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
