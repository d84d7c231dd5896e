"""What images' paths say about whose they are, where no column does."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import PurePosixPath

from demur.datasets.labels import PART_NAMES, LabelledImage
from demur.wording import counted

log = logging.getLogger(__name__)

PATIENT = re.compile(r"(?<![a-z])(?:patient|subject|participant|person|sub(?=-))[-_ ]?(?:id[-_ ]?)?\d+", re.IGNORECASE)
ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-z]{20,}\.\w+$", re.IGNORECASE)
NUMBERED_WORD = re.compile(r"\d+[a-z]*(?=[\W_])|\d+(?=\D)", re.IGNORECASE)  # its end, where more of the name follows
LEADING_WORD = re.compile(r"[^\W\d_]+(?=[-_ .])")
DATE = re.compile(r"\D*20\d\d([01]\d[0-3]\d|[-_.][01]\d([-_.][0-3]\d)?)")  # as cameras begin their names
NOT_INDEPENDENT = "Images of one patient are not independent, and a certificate that takes them so is untrue."
FEW_FOLDERS = 3  # so few are batches or parts, rather than patients


def grouped_by_path(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Group the images whose paths name their patient outright, and warn where the paths only hint at one."""
    images = [_with_its_original(image) for image in images]
    if any(image.group or image.group_missing for image in images):
        return images
    patients = [_patient_in(_path(image)) for image in images]
    distinct = set(filter(None, patients))
    if all(patients) and 1 < len(distinct) < len(images):
        log.info("Taking %s from the paths. --group-column none takes none.", counted(len(distinct), "patient"))
        return [replace(image, group=patient) for image, patient in zip(images, patients, strict=True)]
    if hint := _hint_of_patients(images, patients):
        log.warning("%s %s If so, give a table with a group column.", hint, NOT_INDEPENDENT)
    return images


def _path(image: LabelledImage) -> PurePosixPath:
    return PurePosixPath(image.name.replace("\\", "/"))


def _patient_in(path: PurePosixPath) -> str | None:
    found = PATIENT.search(str(path))
    return found[0].casefold() if found else None


def _with_its_original(image: LabelledImage) -> LabelledImage:
    """Roboflow exports changed copies of each picture, which may be cropped or turned past recognition."""
    copy = ROBOFLOW_COPY.search(image.name)
    return replace(image, original=f"{image.label}/{copy[1]}") if copy else image


def _hint_of_patients(images: Sequence[LabelledImage], patients: Sequence[str | None]) -> str | None:
    named = list(filter(None, patients))
    if len(set(named)) < len(named) < len(images):
        return "Some of the paths seem to name a patient, though not all."
    paths = [_path(image) for image in images]
    not_patients = {image.label for image in images} | set(PART_NAMES)
    for level in range(max(len(path.parents) for path in paths)):
        above = [path.parents[level] for path in paths if level < len(path.parents)]
        folders = [str(folder) for folder in above if folder.name not in not_patients]
        if _are_many_small_groups(folders, len(images)):
            return f"The images lie in {len(set(folders)):,} folders, which may each hold one patient's."
    if any(image.original for image in images):
        return None
    for same_length in zip_longest(*map(_beginnings, paths)):
        beginnings = [each for each in same_length if each and not DATE.fullmatch(each)]
        if _are_many_small_groups(beginnings, len(images)):
            return f"The files' names have {len(set(beginnings)):,} beginnings, which may each stand for one patient."
    return _hint_of_names(paths, classes=len({image.label for image in images}))


def _hint_of_names(paths: Sequence[PurePosixPath], classes: int) -> str | None:
    """As in `kowalska_1.png`. A few such words for each class are its kinds or its cameras."""
    words = [found[0].casefold() for path in paths if (found := LEADING_WORD.match(path.stem))]
    if len(set(words)) > FEW_FOLDERS * classes and _are_many_small_groups(words, len(paths)):
        return f"The files' names begin with {len(set(words)):,} words, which may each stand for one patient."
    return None


def _beginnings(path: PurePosixPath) -> list[str]:
    """Up to each word with a digit in it, as `2024` and `2024_P07` of `2024_P07_left`."""
    return [path.stem[: word.end()] for word in NUMBERED_WORD.finditer(path.stem)]


def _are_many_small_groups(keys: Sequence[str], images: int) -> bool:
    sizes = Counter(keys)
    with_company = sum(size for size in sizes.values() if size > 1)
    return len(sizes) > FEW_FOLDERS and with_company > images / 2
