"""A labelled image, the parts that a set is split into, and the spelling of labels."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from demur.errors import DataError

# `val` picks checkpoints and tunes the policy. `calibration` certifies it, so it must do neither.
Part = Literal["train", "val", "calibration", "test"]

PART_NAMES: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "calibration": "calibration",
    "calib": "calibration",
    "test": "test",
    "testing": "test",
}

NEEDLESS_DECIMALS = re.compile(r"(?<=\d)[.,]0+$")  # as a spreadsheet writes 1.0 for 1
WORD_BREAK = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")  # a hyphen is one only between letters


@dataclass(frozen=True, slots=True, eq=False)
class LabelledImage:
    name: str
    source: Path | NDArray[np.generic]  # its file or its pixels
    label: str
    group: str | None = None  # such as the patient; its images are not independent
    part: Part | None = None
    group_missing: bool = False  # its table has a column of groups, but no id in this row
    random_sample: bool = True  # false where it was picked for what the model made of it
    sample_gaps: int = 0  # how many images of its random sample got no label
    unlabelled: tuple[Path, ...] = ()  # those of them whose files are there
    device: str | None = None  # what a table and a request call its source


def clean_label(text: str) -> str:
    """macOS spells accents in file names differently from everyone else."""
    return unicodedata.normalize("NFC", text.strip())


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
    folded = unicodedata.normalize("NFKC", label).casefold()
    visible = "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")
    unquoted = visible.strip("\"'“”‘’ ").rstrip(".,;: ")  # noqa: RUF001
    return WORD_BREAK.sub(" ", NEEDLESS_DECIMALS.sub("", unquoted))
