"""Tell which value in a set of masks marks which label. One file cannot show that, since it may lack a label."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_erosion

from demur.datasets.labels import Labels
from demur.datasets.mask_files import COLOUR, MaskFile, in_words, open_mask
from demur.errors import DataError
from demur.images.masks import MAX_LABELS
from demur.progress import track
from demur.spelling import BACKGROUND
from demur.wording import counted, listed

log = logging.getLogger(__name__)

WHITE, DARK, LIGHT = 255, 32, 224
MANY_GREYS = 8  # more than classes would have
WIDEST_EDGE = 5  # pixels
RARE_SHARE = 0.02  # of the masks. A value in fewer is a stray, unless a label is named for it.
SMALL_NUMBER = 32
FOREGROUND = "foreground"


@dataclass(frozen=True)
class Survey:
    """What one file holds."""

    name: str
    path: Path
    size: tuple[int, int]
    digest: str
    shown_as: dict[int, int]  # by stored value, the grey or colour that it looks like
    has_palette: bool
    labels: tuple[str, ...]
    is_lossy: bool
    has_soft_edges: bool  # many greys, as resizing and JPEG leave them between black and white
    has_grey_areas: bool  # which are too wide to be edges
    fills_its_corners: bool

    @classmethod
    def of(cls, name: str, path: Path) -> "Survey":
        values, palette, labels, is_lossy = open_mask(path)
        stored = np.unique(values).tolist()
        shown = values if palette is None else palette[values]
        is_between = (shown > DARK) & (shown < LIGHT)
        return cls(
            name=name,
            path=path,
            size=(values.shape[1], values.shape[0]),
            digest=hashlib.sha256(values.astype(np.int32).tobytes()).hexdigest()[:12],
            shown_as={value: value if palette is None else int(palette[value]) for value in stored},
            has_palette=palette is not None,
            labels=labels,
            is_lossy=is_lossy,
            has_soft_edges=len(stored) > MANY_GREYS and LIGHT <= shown.max() <= WHITE,
            has_grey_areas=bool(
                is_between.any() and binary_erosion(is_between, np.ones((WIDEST_EDGE,) * 2, bool)).any()
            ),
            fills_its_corners=bool(values[[0, 0, -1, -1], [0, -1, 0, -1]].all() and len(stored) > 1),
        )


class Legend(NamedTuple):
    labels: tuple[str, ...]
    values: tuple[str, ...]  # for each label after the background
    files: dict[Path, MaskFile]
    digests: dict[Path, str]


def read_legend(names: Mapping[Path, str], labels: Labels) -> Legend:
    """`names` has each mask's file, with what to call it."""
    surveys = [Survey.of(name, path) for path, name in track(names.items(), "Reading masks")]
    meanings = _meanings(surveys)
    found: dict[int, list[str]] = defaultdict(list)  # the files that hold each value
    for survey, meaning in zip(surveys, meanings, strict=True):
        for value in set(meaning.values()):
            found[value].append(survey.name)
    if not found.pop(0, None):
        raise DataError(f"No mask has any background, such as {surveys[0].name!r}. It must be 0, black or transparent.")
    if sum(survey.fills_its_corners for survey in surveys) > len(surveys) / 2:
        log.warning("Most masks are marked in all their corners. The background is what is 0 or black.")

    settled = labels.names or labels.known or _labels_they_name(surveys)
    label_of = _numbers(found, surveys, settled, labels.mask_values)
    value_of = {number: value for value, number in sorted(label_of.items())}
    values = tuple(in_words(value_of.get(number, number)) for number in range(1, len(settled) or len(value_of) + 1))
    names_found = settled or (BACKGROUND, *(values if len(values) > 1 else [FOREGROUND]))
    if len(values) > 1 or not settled:
        log.info(
            "In the masks, %s.",
            listed([f"{value} is {name}" for value, name in zip(values, names_found[1:], strict=True)]),
        )

    files = {}
    for survey, meaning in zip(surveys, meanings, strict=True):
        its_labels = {stored: label_of[value] for stored, value in meaning.items() if value}
        files[survey.path] = MaskFile(survey.name, survey.path, survey.size, its_labels)
    return Legend(names_found, values, files, {survey.path: survey.digest for survey in surveys})


def _meanings(surveys: Sequence[Survey]) -> list[dict[int, int]]:
    """For each file, what each stored value stands for in the whole set."""
    if _share_one_palette(surveys):
        return [{index: index for index in survey.shown_as} for survey in surveys]
    soft = [survey.name for survey in surveys if survey.has_soft_edges]
    is_grey = all(max(survey.shown_as.values()) <= WHITE for survey in surveys)
    if soft and is_grey and not any(survey.has_grey_areas for survey in surveys):
        log.warning("Soft edges in %s, such as %r, are cut at half of white.", counted(len(soft), "mask"), soft[0])
        return [{stored: WHITE * (grey > WHITE / 2) for stored, grey in each.shown_as.items()} for each in surveys]
    if lossy := [survey.name for survey in surveys if survey.is_lossy and len(survey.shown_as) > 1]:
        raise DataError(f"{lossy[0]!r} is a JPEG, which blurs a mask's values. Save the masks as PNG.")
    return [survey.shown_as for survey in surveys]


def _share_one_palette(surveys: Sequence[Survey]) -> bool:
    """Then an index is a label's number. A program that packs PNGs gives each file a palette of its own."""
    marked = [survey for survey in surveys if set(survey.shown_as) != {0}]
    pairs = {pair for survey in surveys if survey.has_palette for pair in survey.shown_as.items()}
    colour_of = dict(pairs)
    black_is_elsewhere = colour_of.get(0, 0) != 0 and 0 in colour_of.values()
    return all(survey.has_palette for survey in marked) and len(colour_of) == len(pairs) and not black_is_elsewhere


def _labels_they_name(surveys: Sequence[Survey]) -> tuple[str, ...]:
    """Demur's own masks do, and some may since have been drawn again by hand."""
    named = {survey.labels for survey in surveys if survey.labels}
    return named.pop() if len(named) == 1 else ()


def _numbers(
    found: Mapping[int, list[str]], surveys: Sequence[Survey], labels: Sequence[str], trained_on: Sequence[str]
) -> dict[int, int]:
    """Each value's label. Values go to the labels in rising order, unless more is known."""
    count, rising = len(labels) - 1, sorted(found)
    in_one_file = rising == [1, WHITE] and not set(found[1]).isdisjoint(found[WHITE])
    if count <= 1 and (len(rising) == 1 or (rising == [1, WHITE] and not in_one_file)):
        return dict.fromkeys(rising, 1)
    if not labels:
        _require_plain_classes(found, len(surveys))
        return {value: number for number, value in enumerate(rising, start=1)}

    own_labels = _labels_they_name(surveys)
    if sorted(own_labels) == sorted(labels) and all(value < len(labels) for value in rising):
        return {value: labels.index(own_labels[value]) for value in rising}
    if all(in_words(value) in trained_on for value in rising):
        return {value: 1 + trained_on.index(in_words(value)) for value in rising}
    if all(value <= count for value in rising):
        return {value: value for value in rising}
    if len(rising) == count and not trained_on:
        return {value: number for number, value in enumerate(rising, start=1)}
    raise _misfit(found, labels, trained_on)


def _require_plain_classes(found: Mapping[int, list[str]], masks: int) -> None:
    """With no labels to go by, each value is taken for a class, but not if it looks like a slip."""
    if not found:
        raise DataError("Every mask is empty, so there is nothing to learn.")
    strays = [value for value, files in found.items() if len(files) < max(2, RARE_SHARE * masks)]
    numbers = [value for value in found if value < SMALL_NUMBER]
    if WHITE in found and numbers:  # one of the two is a border or a slip
        strays += [WHITE] if len(numbers) > 1 else [min([WHITE, *numbers], key=lambda value: len(found[value]))]
    if strays or len(found) >= MAX_LABELS:
        raise DataError(
            f"{_named(sorted(set(strays) or found), found)}, which fits no class. Mend that. If each value is a class, "
            f"give their names in --labels, in the order {listed([in_words(value) for value in sorted(found)], 8)}."
        )


def _misfit(found: Mapping[int, list[str]], labels: Sequence[str], trained_on: Sequence[str]) -> DataError:
    count = len(labels) - 1
    commonest = sorted(found, key=lambda value: (-len(found[value]), value < COLOUR, -value))[:count]
    readings = [[value for value in found if value <= count], [each for each in found if in_words(each) in trained_on]]
    if not trained_on and len(found) > count:
        readings.append(commonest)
    fitting = max(readings, key=lambda values: sum(len(found[value]) for value in values))
    strays = sorted(found.keys() - set(fitting))
    expected = f" It was trained with {listed(trained_on)}." if trained_on else ""
    return DataError(
        f"{_named(strays, found)}, which fits no class. The labels are {listed(labels, 20)}, from 0.{expected}"
    )


def _named(values: Sequence[int], found: Mapping[int, list[str]]) -> str:
    files = list(dict.fromkeys(name for value in values for name in found[value]))
    holds = "holds" if len(files) == 1 else "hold"
    return f"{listed([repr(name) for name in files], 5)} {holds} the value {listed(list(map(in_words, values)), 5)}"
