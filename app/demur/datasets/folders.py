"""Read labelled images from folders: one for each class, perhaps within one for each part."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from demur.datasets.columns import ROBOFLOW_TABLE, TableOptions
from demur.datasets.labels import PART_NAMES, LabelledImage, Part, clean_label
from demur.datasets.table import read_table
from demur.errors import DataError
from demur.images.files import entries, files_under, printable
from demur.wording import counted, listed

log = logging.getLogger(__name__)

LABEL_IN_NAME = re.compile(r"([^.]+)\..+\.[^.]+")
PLAIN_NAME = re.compile(r"[^.\d]+\.\d+\.[^.]+")  # cat.0.jpg
NO_LABEL_IN_NAME = re.compile(r"\d+(\.\d+){2,}.*|.+\.(rf\..+|ome\.tiff?)")  # a DICOM UID or a date; Roboflow's; OME's


def read_folder(root: Path, table: TableOptions, known: Collection[str]) -> list[LabelledImage]:
    """`known` are the model's labels, if it has any yet."""
    images = []
    for folder, part in _parts_of(root).items():
        if (folder / ROBOFLOW_TABLE).is_file():
            prefix, found = folder.relative_to(root), read_table(folder / ROBOFLOW_TABLE, table, known)
            images += [replace(image, name=printable(prefix / image.name), part=part) for image in found]
        else:
            for file, label in _labels_in(folder, known).items():
                name = printable(file.relative_to(root))
                images.append(LabelledImage(name, file, clean_label(printable(label)), part=part))
    if (tables := sorted(root.glob("[!._]*.csv"))) and not known:
        log.warning("The classes come from the folders. If %s holds the labels, give that as DATA.", tables[0])
    return images


def _parts_of(root: Path) -> dict[Path, Part | None]:
    folders = [path for path in entries(root) if path.is_dir()]
    parts = {folder: PART_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in PART_NAMES}
    holds_only_parts = bool(folders) and len(parts) == len(folders)
    if "train" not in parts.values() and not holds_only_parts:
        return {root: None}
    if others := [folder.name for folder in folders if folder not in parts]:
        raise DataError(
            f"{root} has a train folder beside {others}. Name each train, val, calibration or test, "
            "or give the train folder alone."
        )
    return dict(parts)


def _labels_in(folder: Path, known: Collection[str]) -> dict[Path, str]:
    """A folder for each class, or else names like cat.0.jpg."""
    found = entries(folder)
    loose = [path for path in found if not path.is_dir()]
    labels = {file: path.name for path in found if path.is_dir() for file in files_under(path)}
    if not known:
        _warn_of_classes_further_down(labels, folder)
    if not labels:
        labels = {file: match[1] for file in loose if (match := LABEL_IN_NAME.fullmatch(file.name))}
        if labels and not known:
            _require_classes_in_names(labels, folder)
    if unlabelled := [file for file in loose if file not in labels]:
        log.warning(
            "Skipping %s in %s with no label, such as %r. "
            "Put images in a folder for each class, or name them like cat.0.jpg.",
            *(counted(len(unlabelled), "file"), folder, unlabelled[0].name),
        )
    return labels


def _warn_of_classes_further_down(labels: dict[Path, str], folder: Path) -> None:
    """As in north/benign and south/benign, where the first level is a site's."""
    subfolders: dict[str, set[str]] = {label: set() for label in labels.values()}
    for file, label in labels.items():
        subfolders[label].update(file.relative_to(folder).parts[1:-1][:1])
    if len(subfolders) > 1 and len(in_all := set.intersection(*subfolders.values())) > 1:
        log.warning(
            "The classes are taken to be %s, though each holds the folders %s. If those are the classes, give a table.",
            *(listed(list(map(repr, subfolders))), listed(sorted(map(repr, in_all)))),
        )


def _require_classes_in_names(labels: dict[Path, str], folder: Path) -> None:
    """Many names have two dots in them for other reasons."""
    sizes = Counter(labels.values())
    are_plain = all(PLAIN_NAME.fullmatch(file.name) for file in labels)
    are_mostly_unique = 2 * list(sizes.values()).count(1) > len(sizes)
    if not are_plain and (are_mostly_unique or any(NO_LABEL_IN_NAME.fullmatch(file.name) for file in labels)):
        raise DataError(
            f"The images in {folder} have no labels: names such as {next(iter(labels)).name!r} begin with no class. "
            "Give a table, or a folder for each class. If they do begin with one, list the classes in --labels."
        )
    level = logging.INFO if are_plain else logging.WARNING
    log.log(level, "Taking the classes from the start of the files' names: %s.", listed(list(map(repr, sizes))))
