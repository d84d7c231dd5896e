"""A labelled image, the parts that a set is split into, and files of labels."""

import codecs
import json
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from demur.datasets.mask_files import MaskFile
from demur.errors import DataError
from demur.spelling import bare_label

log = logging.getLogger(__name__)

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

USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
AS_WINDOWS_WRITES = {"shift_jis": "cp932", "gb2312": "gbk", "euc_kr": "cp949"}  # each with further characters


@dataclass(frozen=True, slots=True, eq=False)
class LabelledImage:
    name: str
    source: Path | NDArray[np.generic]  # its file or its pixels
    label: str  # its class. For findings or a mask, a text that is equal where they are.
    group: str | None = None  # such as the patient; its images are not independent
    part: Part | None = None
    group_missing: bool = False  # its table has a column of groups, but no id in this row
    random_sample: bool = True  # false where it was picked for what the model made of it
    sample_gaps: int = 0  # how many images of its random sample got no label
    unlabelled: tuple[Path, ...] = ()  # those of them whose files are there
    device: str | None = None  # what a table and a request call its source
    original: str | None = None  # the picture that it is a changed copy of
    attributes: Mapping[str, str] = field(default_factory=dict)  # such as sex and age, by column
    findings: Mapping[str, bool] | None = None  # those that are known
    mask: MaskFile | None = None
    is_exported: bool = False  # by `demur verdicts`, so a finding is unknown because a reader could not tell

    @property
    def stratum(self) -> str:
        """Only classes are dealt out evenly. Rare sets of findings would all end in the largest part."""
        return self.label if self.findings is None and self.mask is None else ""


class Labels(NamedTuple):
    """A model's labels, as far as they are settled."""

    names: tuple[str, ...] | None = None  # these and no others
    known: tuple[str, ...] = ()  # to the model that training starts from
    mask_values: tuple[str, ...] = ()  # as in the manifest


class Labelled(NamedTuple):
    images: list[LabelledImage]
    labels: tuple[str, ...]
    mask_values: tuple[str, ...] = ()


def clean_label(text: str) -> str:
    """macOS spells accents in file names differently from everyone else."""
    return unicodedata.normalize("NFC", text.strip())


def read_text(file: Path, encoding: str | None = None) -> str:
    """As spreadsheets and editors save it."""
    allowed = [_codec(encoding)] if encoding else USUAL_ENCODINGS
    readings = charset_normalizer.from_path(file, cp_isolation=allowed, threshold=math.inf)
    found = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # Unicode is never chance
    if found is None:
        raise DataError(
            f"{file} is not text in {encoding or 'Unicode or Windows-1252'}. Save it as CSV UTF-8, or name its "
            "encoding, such as --encoding shift_jis."
        )
    if not encoding and found.encoding == "cp1252" and not str(found).isascii():
        log.warning(
            "%s is not Unicode, so it is read as Windows-1252, with letters such as %s. If those are wrong, name its "
            "encoding, such as --encoding cp1250 for Polish or cp1251 for Russian.",
            *(file, " ".join(list(dict.fromkeys(re.findall(r"[^\x00-\x7f]", str(found))))[:6])),
        )
    return str(found)


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise DataError(f"There is no encoding {encoding!r}. Use a name such as cp1250, cp1251 or shift_jis.") from None
    return AS_WINDOWS_WRITES.get(name, name)


def read_labels(file: Path, encoding: str | None = None) -> tuple[str, ...]:
    """One on each line, a JSON list, or a JSON object of class numbers and names."""
    text = read_text(file, encoding)
    names: object = [line for line in text.splitlines() if line.strip()]
    if file.suffix.lower() == ".json":
        try:
            names = json.loads(text)
        except ValueError as error:
            raise DataError(f"{file} is not valid JSON: {error}") from None
    return in_class_order(names, str(file))


def in_class_order(names: object, what: str) -> tuple[str, ...]:
    """From a list, or from a mapping of class numbers to names or of names to numbers, in whatever order."""
    if isinstance(names, dict):
        numbers = [str(number) for number in range(len(names))]
        by_key = {str(key): value for key, value in names.items()}
        by_value = {str(value): key for key, value in names.items()}
        # Where both could be the numbers, as in Keras's {"1": 0, "0": 1}, they are the ones that are no text.
        values_are_numbers = all(isinstance(value, int) for value in names.values()) and by_value.keys() == set(numbers)
        by_number = by_key if by_key.keys() == set(numbers) and not values_are_numbers else by_value
        names = [by_number.get(number) for number in numbers]
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names)):
        raise DataError(
            f'{what} must list the classes: in their order, or with each number from 0, as {{"0": "cat", "1": "dog"}}.'
        )
    return tuple(clean_label(str(name)) for name in names)


def require_one_spelling(labels: Iterable[str], data: Path) -> None:
    first_seen: dict[str, str] = {}
    for label in labels:
        other = first_seen.setdefault(bare_label(label), label)
        if other != label:
            raise DataError(f"{data} has both the labels {other!r} and {label!r}. Spell each class one way.")
