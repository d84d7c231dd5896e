"""The reader of labelled images for each task."""

from collections.abc import Callable
from pathlib import Path

from demur.datasets.columns import TableOptions
from demur.datasets.findings import read_findings
from demur.datasets.labels import Labelled, Labels
from demur.datasets.layouts import read_classes
from demur.datasets.masks import read_masks
from demur.schema import TaskName

READERS: dict[TaskName, Callable[[Path, TableOptions, Labels], Labelled]] = {
    "class": read_classes,
    "findings": read_findings,
    "mask": read_masks,
}
