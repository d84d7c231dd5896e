"""Tell which value in a set of masks marks which label. One file cannot show that, since it may lack a label."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from demur.datasets.labels import Labels
from demur.datasets.mask_files import COLOUR, MaskFile, in_words, value_of_colour
from demur.datasets.mask_survey import WHITE, Survey
from demur.errors import DataError
from demur.images.masks import COLOURS, MAX_LABELS
from demur.progress import track
from demur.spelling import BACKGROUND
from demur.wording import counted, listed

log = logging.getLogger(__name__)

RARE_SHARE = 0.02  # of the masks. A value in fewer is a stray, unless a label is named for it.
SMALL_NUMBER = 32
FOREGROUND = "foreground"


class Legend(NamedTuple):
    labels: tuple[str, ...]
    values: tuple[str, ...]  # for each label after the background
    files: dict[Path, MaskFile]
    digests: dict[Path, str]


def read_legend(names: Mapping[Path, str], labels: Labels) -> Legend:
    """`names` has each mask's file, with what to call it."""
    surveys = [Survey.of(name, path) for path, name in track(names.items(), "Loading masks")]
    meanings = _meanings(surveys)
    found: dict[int, list[str]] = defaultdict(list)  # the files that hold each value
    for survey, meaning in zip(surveys, meanings, strict=True):
        for value in set(meaning.values()):
            found[value].append(survey.name)
    if not found.pop(0, None):
        raise DataError(f"No mask has any background, such as {surveys[0].name!r}. It must be 0, black or transparent.")
    if filled := [survey.name for survey in surveys if survey.fills_its_corners]:
        log.warning(
            "All four corners are marked in %s, such as %r. The background is what is 0 or black: are they inverted?",
            *(counted(len(filled), "mask"), filled[0]),
        )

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
        files[survey.path] = MaskFile(survey.name, survey.path, survey.size, its_labels, survey.is_unedited)
    return Legend(names_found, values, files, {survey.path: survey.digest for survey in surveys})


def _meanings(surveys: Sequence[Survey]) -> list[dict[int, int]]:
    """For each file, what each stored value stands for in the whole set."""
    if _share_one_palette(surveys):
        return [{index: index for index in survey.shown_as} for survey in surveys]
    has_grey_classes = any(survey.has_grey_areas for survey in surveys)
    soft = {survey.path: survey.name for survey in surveys if survey.has_soft_edges and not has_grey_classes}
    if soft:
        soft |= {survey.path: survey.name for survey in surveys if survey.is_faint}
        log.warning(
            "Soft edges in %s, such as %r, are cut at half of white.", counted(len(soft), "mask"), min(soft.values())
        )
    own_labels = _labels_they_name(surveys)
    return [_cut_at_half(survey) if survey.path in soft else _as_shown(survey, own_labels) for survey in surveys]


def _cut_at_half(survey: Survey) -> dict[int, int]:
    if max(survey.shown_as.values()) <= WHITE / 2:
        log.warning("%r is so faint that nothing is left of it.", survey.name)
    return {stored: WHITE if grey > WHITE / 2 else 0 for stored, grey in survey.shown_as.items()}


def _as_shown(survey: Survey, own_labels: Sequence[str]) -> dict[int, int]:
    """Beside Demur's own masks, its colours stand for its labels' numbers, in whatever form an editor saved them."""
    if survey.is_lossy and len(survey.shown_as) > 1:
        raise DataError(f"{survey.name!r} is a JPEG, which blurs a mask's values. Save the masks as PNG.")
    if survey.has_palette and len(survey.labels) > 1 + len(COLOURS):  # then colours repeat
        return {index: index for index in survey.shown_as}
    numbers = range(1, len(own_labels))
    number_of = {value_of_colour(*colour): number for colour, number in zip(COLOURS, numbers, strict=False)}
    return {stored: number_of.get(shown, shown) for stored, shown in survey.shown_as.items()}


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
        _require_sharp_edges(surveys)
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


def _require_sharp_edges(surveys: Sequence[Survey]) -> None:
    """Several values that are nowhere more than a line, beside outlines that are solid, are those outlines' edges."""
    solid = {value for survey in surveys for value in survey.solid}
    thin = {value for survey in surveys for value in survey.shown_as.values()} - solid
    if len(thin) > 1 and max(thin) >= SMALL_NUMBER and solid - {0}:
        blurred = [repr(survey.name) for survey in surveys if not thin.isdisjoint(survey.shown_as.values())]
        raise DataError(
            f"In {listed(blurred, 5)}, some values lie only along edges, as smooth resizing leaves them. "
            "Resize masks by the nearest neighbour. If each value is a class, give their names in --labels."
        )


def _require_plain_classes(found: Mapping[int, list[str]], masks: int) -> None:
    """With no labels to go by, each value is taken for a class, but not if it looks like a slip."""
    if not found:
        raise DataError("Every mask is empty, so there is nothing to learn.")
    strays = [value for value, files in found.items() if len(files) < max(2, RARE_SHARE * masks)]
    numbers = [value for value in found if value < SMALL_NUMBER]
    if WHITE in found and numbers:  # one of the two is a border or a slip
        strays += [WHITE] if len(numbers) > 1 else [min([WHITE, *numbers], key=lambda value: len(found[value]))]
    if WHITE in strays and len(numbers) > 1:
        raise DataError(f"{_named([WHITE], found)}, which fits no class. If it marks a border, give that a class or 0.")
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
