"""What images' paths say about whose they are, where no column does."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from demur.datasets.labels import PART_NAMES, LabelledImage
from demur.wording import counted

log = logging.getLogger(__name__)

PATIENT = re.compile(r"(?<![a-z])(?:patient|subject|participant|person|sub(?=-))[-_ ]?(?:id[-_ ]?)?\d+", re.IGNORECASE)
ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-z]{20,}\.\w+$", re.IGNORECASE)
FIRST_NUMBERED_WORD = re.compile(r"\D*\d+(?=\D)")  # as P07 in P07_left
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
    folders = [str(path.parent) for path in paths if path.parent.name not in not_patients]
    if _are_many_small_groups(folders, len(images)):
        return f"The images lie in {len(set(folders)):,} folders, which may each hold one patient's."
    beginnings = [found[0] for path in paths if (found := FIRST_NUMBERED_WORD.match(path.stem))]
    if _are_many_small_groups(beginnings, len(images)) and not any(image.original for image in images):
        return f"The files' names have {len(set(beginnings)):,} beginnings, which may each stand for one patient."
    return None


def _are_many_small_groups(keys: Sequence[str], images: int) -> bool:
    sizes = Counter(keys)
    with_company = sum(size for size in sizes.values() if size > 1)
    return len(sizes) > FEW_FOLDERS and with_company > images / 2
