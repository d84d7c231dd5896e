"""Lists of class names: read one from a file, and make sure that each class is spelt one way."""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import charset_normalizer

from demur.datasets.cases import clean_label
from demur.errors import DataError


def read_text(file: Path) -> str:
    """As spreadsheets and editors save it."""
    return str(charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")


def read_labels(file: Path) -> tuple[str, ...]:
    """One on each line, a JSON list, or a JSON object from class numbers to names."""
    text = read_text(file)
    names: object = [line for line in text.splitlines() if line.strip()]
    if file.suffix.lower() == ".json":
        try:
            names = json.loads(text)
        except ValueError as error:
            raise DataError(f"{file} is not valid JSON: {error}") from None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise DataError(
            f'{file} must list the classes: one on each line, as a JSON list, or as {{"0": "cat", "1": "dog"}}.'
        )
    return tuple(map(clean_label, names))


def require_one_spelling(labels: Iterable[str], data: Path) -> None:
    first_seen: dict[str, str] = {}
    for label in labels:
        other = first_seen.setdefault(_bare(label), label)
        if other != label:
            raise DataError(f"{data} has both the labels {other!r} and {label!r}. Spell each class one way.")


def _bare(label: str) -> str:
    """Without what tells no two classes apart. A sign does, as in HER2+ and HER2-."""
    text = "".join(
        letter for letter in unicodedata.normalize("NFKC", label).casefold() if unicodedata.category(letter) != "Cf"
    )
    text = re.sub(r"(?<=\d)[.,]0+$", "", text.strip("\"'“”‘’ ").rstrip(".,;: "))  # noqa: RUF001
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", " ", text)
