"""One labelled image, and the names of the parts that a set is split into."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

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


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    name: str
    source: Path | NDArray[np.generic]
    label: str
    group: str | None = None  # such as the patient; its cases are not independent
    part: Part | None = None
    group_missing: bool = False  # its table has a column of groups, but no id in this row
    random_sample: bool = True  # false where it was picked for what the model made of it
    sample_gaps: int = 0  # how many images of its random sample got no label


def clean_label(text: str) -> str:
    """macOS spells accents in file names differently from everyone else."""
    return unicodedata.normalize("NFC", text.strip())
