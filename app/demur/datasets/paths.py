"""What images' paths say about whose they are, where no column does."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from demur.datasets.labels import PART_NAMES, LabelledImage
from demur.datasets.locating import UPLOAD_PREFIX
from demur.wording import counted

log = logging.getLogger(__name__)

PATIENT = re.compile(r"(?<![a-z])(?:patient|subject|participant|person|sub(?=-))[-_ ]?(?:id[-_ ]?)?\d+", re.IGNORECASE)
ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-z]{20,}\.\w+$", re.IGNORECASE)
NUMBERED_WORD = re.compile(r"\d+[a-z]*(?=[\W_])|\d+(?=\D)", re.IGNORECASE)  # its end, where more of the name follows
LEADING_WORD = re.compile(r"^[^\W\d_]+(?=[-_ .])")  # kowalska_1
COUNTER = r"(img|image|pic|photo|frame|tile|patch|cell|view|slice)\d"
CLOSING_ID = re.compile(rf"(?<=[-_ ])(?!{COUNTER})[^\W\d_]+\d+$", re.IGNORECASE)  # left_P003
DATE = re.compile(r"\D*20\d\d([01]\d[0-3]\d|[-_.][01]\d([-_.][0-3]\d)?)")  # as cameras begin their names
NOT_INDEPENDENT = "Images of one patient are not independent, and a certificate that takes them so is untrue."
FEW_WORDS = 3  # so few for each class are its kinds or its cameras
FEW_FOLDERS = 3  # so few are batches or parts, rather than patients


def grouped_by_path(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Group the images whose paths name their patient outright, and warn where the paths only hint at one."""
    images = [_with_its_original(image) for image in images]
    if any(image.group or image.group_missing for image in images):
        return images
    as_written, as_found = [PurePosixPath(image.name.replace("\\", "/")) for image in images], _paths_found(images)
    patients = [_patient_in(written) or _patient_in(found) for found, written in zip(as_found, as_written, strict=True)]
    named = list(filter(None, patients))
    if all(patients) and 1 < len(set(named)) < len(images):
        log.info("Taking %s from the paths. --group-column none takes none.", counted(len(set(named)), "patient"))
        return [replace(image, group=patient) for image, patient in zip(images, patients, strict=True)]

    labels = {image.stratum for image in images}
    if len(set(named)) < len(named) < len(images):
        hint: str | None = "Some of the paths seem to name a patient, though not all."
    else:
        hint = _hint_of_patients(as_written, labels)
        if not hint and as_found != as_written:
            hint = _hint_of_patients(as_found, labels)
    if hint:
        log.warning("%s %s If so, give a table with a group column.", hint, NOT_INDEPENDENT)
    return images


def _paths_found(images: Sequence[LabelledImage]) -> list[PurePosixPath]:
    """A table may leave out a file's folders. Those that all files share are left out here: they are the user's."""
    files = {image: image.source for image in images if isinstance(image.source, Path) and image.source.exists()}
    folders = {file.parent for file in files.values()}
    shared = os.path.commonpath([folder.absolute() for folder in folders]) if folders else ""
    below = {folder: PurePosixPath(os.path.relpath(folder, shared)) for folder in folders}
    found = {image: below[file.parent] / file.name for image, file in files.items()}
    return [found.get(image) or PurePosixPath(image.name) for image in images]


def _patient_in(path: PurePosixPath) -> str | None:
    found = PATIENT.search(str(path))
    return found[0].casefold() if found else None


def _with_its_original(image: LabelledImage) -> LabelledImage:
    """Roboflow exports changed copies of each picture, which may be cropped or turned past recognition."""
    copy = ROBOFLOW_COPY.search(image.name)
    return replace(image, original=f"{image.stratum}/{copy[1]}") if copy else image


def _hint_of_patients(paths: Sequence[PurePosixPath], labels: Collection[str]) -> str | None:
    originals = list(dict.fromkeys(map(_without_roboflows_suffix, _without_upload_prefixes(paths))))
    return _hint_in_folders(originals, labels) or _hint_in_names(originals, classes=len(labels))


def _without_upload_prefixes(paths: Sequence[PurePosixPath]) -> Sequence[PurePosixPath]:
    """Label Studio gives each file one of its own. One that files share may be a patient's id."""
    prefixes = {path: found[0] for path in paths if (found := UPLOAD_PREFIX.match(path.name))}
    if not prefixes or len(set(prefixes.values())) < len(prefixes):
        return paths
    return [path.parent / path.name.removeprefix(prefixes.get(path, "")) for path in paths]


def _without_roboflows_suffix(path: PurePosixPath) -> PurePosixPath:
    """`scan_png.rf.HASH.jpg` was `scan.png`."""
    copy = ROBOFLOW_COPY.fullmatch(path.name)
    return path.parent / ".".join(copy[1].rsplit("_", 1)) if copy else path


def _hint_in_folders(paths: Sequence[PurePosixPath], labels: Collection[str]) -> str | None:
    not_patients = {*labels, *PART_NAMES}
    for level in range(max(len(path.parents) for path in paths)):
        above = [path.parents[level] for path in paths if level < len(path.parents)]
        folders = [str(folder) for folder in above if folder.name not in not_patients]
        may_be_the_classes = len(set(folders)) == len(labels)
        if not may_be_the_classes and _are_many_small_groups(folders, len(paths)):
            return f"The images lie in {len(set(folders)):,} folders, which may each hold one patient's."
    return None


def _hint_in_names(paths: Sequence[PurePosixPath], classes: int) -> str | None:
    for same_length in zip_longest(*map(_beginnings, paths)):
        beginnings = [each for each in same_length if each and not DATE.fullmatch(each)]
        if _are_many_small_groups(beginnings, len(paths)):
            return f"The files' names have {len(set(beginnings)):,} beginnings, which may each stand for one patient."
    for end, pattern in {"begin": LEADING_WORD, "end": CLOSING_ID}.items():
        words = [found[0].casefold() for path in paths if (found := pattern.search(path.stem))]
        if len(set(words)) > FEW_WORDS * classes and _are_many_small_groups(words, len(paths)):
            return f"The files' names {end} with {len(set(words)):,} words, which may each stand for one patient."
    return None


def _beginnings(path: PurePosixPath) -> list[str]:
    """Up to each word with a digit in it, as `2024` and `2024_P07` of `2024_P07_left`."""
    return [path.stem[: word.end()] for word in NUMBERED_WORD.finditer(path.stem)]


def _are_many_small_groups(keys: Sequence[str], images: int) -> bool:
    sizes = Counter(keys)
    with_company = sum(size for size in sizes.values() if size > 1)
    return len(sizes) > FEW_FOLDERS and with_company > images / 2
