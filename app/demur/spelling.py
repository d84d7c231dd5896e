"""Tell when two labels, from two models or a model and a table, are one class."""

import re
import unicodedata
from collections.abc import Collection

BACKGROUND = "background"  # the first label of a mask
NEEDLESS_DECIMALS = re.compile(r"(?<=\d)[.,]0+$")  # as a spreadsheet writes 1.0 for 1
WORD_BREAK = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")  # a hyphen is one only between letters


def spelt_as(label: str, labels: Collection[str]) -> str:
    """The one of `labels` that is the same class, as 1 is for pandas' 1.0. Otherwise the label itself."""
    if label in labels:
        return label
    same = [other for other in labels if bare_label(other) == bare_label(label)]
    return same[0] if len(same) == 1 else label


def is_background(label: str) -> bool:
    return bare_label(label).strip() in (BACKGROUND, "bg")


def bare_label(label: str) -> str:
    """Without what tells no two classes apart. A sign does, as in HER2+ and HER2-."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    visible = "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")
    unquoted = visible.strip("\"'“”‘’ ").rstrip(".,;: ")  # noqa: RUF001
    return WORD_BREAK.sub(" ", NEEDLESS_DECIMALS.sub("", unquoted))
