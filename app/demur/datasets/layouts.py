"""Tell from DATA itself how its images are labelled, and check that its labels are classes."""

import logging
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from demur.datasets.columns import NO_COLUMN, TableOptions
from demur.datasets.folders import read_folder
from demur.datasets.labels import Labelled, LabelledImage, Labels, require_one_spelling
from demur.datasets.npz import read_npz
from demur.datasets.paths import PATIENT, grouped_by_path
from demur.datasets.table import EXPORT_NAME, LABELLED, UNLABELLED, read_table
from demur.errors import DataError
from demur.images.files import entries
from demur.spelling import bare_label, spelt_as
from demur.wording import counted

log = logging.getLogger(__name__)

# Under these names, labelling tools and people keep the images that are still to be labelled.
SAYS_NO_LABEL = re.compile(
    r"\b((un|not ?(yet ?)?|to ?be ?)(labell?ed|tagged|annotated|sorted)|(no|to) ?(label|tag|annotate)s?\b)"
)
NO_LABEL = re.compile(rf"[\d ]*{SAYS_NO_LABEL.pattern} ?(images?|pictures?|photos?|files?|data|set)?[\d ]*")
MAY_BE_NO_LABEL = re.compile(
    r"none|null|unknown| ?undefined ?|unclassified|missing|skip(ped)?|default|todo|tbd|\?+|--+|new folder.*"
    r"|[\N{EN DASH}\N{EM DASH}]|non ?(labell?ed|annotated)|without ?labels?"
)
# Folders that hold images for another reason than their class.
MAY_BE_NO_CLASS = re.compile(
    r"(.* )?(images?|masks?|thumbnails?|train(ing)?|test(ing)?|val(id|idation)?|fold)( set| data)? ?\d*"
)
UNCERTAIN, ITS_COMPANY = "-1", {"0", "1"}
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read_labelled_images(
    data: Path, labels: Sequence[str] | None = None, table: TableOptions | None = None
) -> list[LabelledImage]:
    """The images in a folder, an .npz or a CSV file. With `labels`, any other label is an error."""
    table = table or TableOptions()
    data = table_of_an_export(data) or data
    if table.is_stated and (data.is_dir() or data.suffix == ".npz"):
        raise DataError(f"The flags for columns and --images are for a table, and {data} is none. Give the CSV file.")
    images = _without_the_unlabelled(_read(data, labels, table), labels or ())
    require_images(images, data, table)
    if labels is None:
        require_one_spelling(labels_of(images), data)
        _warn_of_doubtful_classes(labels_of(images))
    else:
        images = among_labels(images, labels)
        if unknown := [label for label in labels_of(images) if label not in labels]:
            raise DataError(f"{data} has the labels {unknown[:10]}, which are not among {list(labels)[:20]}.")
    return with_groups(images, table)


def read_classes(data: Path, table: TableOptions, labels: Labels) -> Labelled:
    """Unless they are named, the classes that a parent knows keep their spelling and their order."""
    images = read_labelled_images(data, labels.names, table)
    if labels.names:
        return Labelled(images, labels.names)
    images = among_labels(images, labels.known)
    names = known_ones_first(labels_of(images), labels.known)
    if len(names) < 2:
        raise DataError(f"{data} holds only the class {names[0]!r}. Training needs at least two.")
    return Labelled(images, names)


def known_ones_first(found: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    return (*(label for label in known if label in found), *(label for label in found if label not in known))


def table_of_an_export(data: Path) -> Path | None:
    """If it is a folder as `demur verdicts` lays it out."""
    is_one = (data / EXPORT_NAME).is_file() and {path.name for path in entries(data)} - {UNLABELLED} == {LABELLED}
    return data / EXPORT_NAME if is_one else None


def require_images(images: Sequence[LabelledImage], data: Path, table: TableOptions) -> None:
    if not images:
        raise DataError(f"Found no labelled images in {data}.")
    if table.subgroup_columns and not images[0].attributes:
        raise DataError(f"--by takes the columns of a table, and {data} is none. Give the CSV file.")


def with_groups(images: list[LabelledImage], table: TableOptions) -> list[LabelledImage]:
    return grouped_by_path(images) if table.group_by_path and table.group_column != NO_COLUMN else images


def require_a_table(data: Path) -> None:
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    if data.suffix.lower() in WORKBOOKS:
        raise DataError(f"{data} is a workbook. Save its sheet as CSV.")
    if data.suffix.lower() in (*ARCHIVES, ".npz"):
        raise DataError(f"{data} is an archive, whole or damaged. Unpack it, and give the folder.")
    if data.suffix.lower() in (".json", ".jsonl", ".xml"):
        raise DataError(f"{data} is no table. Export the labels as CSV, or as a folder for each class.")


def labels_of(images: Sequence[LabelledImage]) -> list[str]:
    """In alphabetical order, with numbers by value."""
    return sorted({image.label for image in images}, key=lambda label: (int(label) if label.isdecimal() else -1, label))


def among_labels(images: Sequence[LabelledImage], labels: Collection[str]) -> list[LabelledImage]:
    """With each label spelt as the model spells it, where it has that class."""
    spelling = {label: spelt_as(label, labels) for label in labels_of(images)}
    return [image if image.label in labels else replace(image, label=spelling[image.label]) for image in images]


def _read(data: Path, labels: Sequence[str] | None, table: TableOptions) -> list[LabelledImage]:
    if data.is_dir():
        return read_folder(data, table, labels or ())
    is_a_workbook = data.suffix.lower() in WORKBOOKS  # which is a zip file too
    if data.is_file() and not is_a_workbook and (data.suffix == ".npz" or zipfile.is_zipfile(data)):
        return read_npz(data, labels)
    require_a_table(data)
    return read_table(data, table, labels or ())


def _without_the_unlabelled(images: list[LabelledImage], known: Collection[str]) -> list[LabelledImage]:
    not_classes = [name for name in labels_of(images) if NO_LABEL.fullmatch(bare_label(name)) and name not in known]
    for name in not_classes:
        count = counted(sum(image.label == name for image in images), "image")
        log.warning("Leaving out %s under %r, which is no class. If it is one, name it in --labels.", count, name)
    return [image for image in images if image.label not in not_classes]


def _warn_of_doubtful_classes(labels: Sequence[str]) -> None:
    spelling = {bare_label(label): label for label in labels}
    doubtful = [
        label
        for bare, label in spelling.items()
        if any(pattern.fullmatch(bare) for pattern in (MAY_BE_NO_LABEL, MAY_BE_NO_CLASS, PATIENT))
        or (bare == "-" and "+" not in spelling)
        or SAYS_NO_LABEL.search(bare)
        or not bare
    ]
    if doubtful:
        log.warning("%r is taken as a class. If it is none, remove its images, or give DATA otherwise.", doubtful[0])
    if spelling.keys() >= {UNCERTAIN, *ITS_COMPANY} and "-2" not in spelling:
        log.warning("%r is taken as a class. If it means uncertain, as in CheXpert, decide those.", spelling[UNCERTAIN])
