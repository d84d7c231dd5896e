"""Read labelled images from a CSV file, as spreadsheets, labelling tools and challenges write it."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from demur.datasets.cells import BLANK, classes_in
from demur.datasets.columns import (
    BINARY,
    RANDOM_SAMPLE,
    SAMPLE_GAPS,
    SOURCE,
    SPLIT,
    Columns,
    Row,
    TableOptions,
    bare,
    choose_columns,
)
from demur.datasets.labels import PART_NAMES, LabelledImage, clean_label
from demur.datasets.locating import Finder
from demur.datasets.rows import UNCLOSED, read_rows
from demur.errors import DataError
from demur.images.files import files_under
from demur.spelling import spelt_as
from demur.wording import counted

log = logging.getLogger(__name__)

# `demur verdicts` writes a table of this name, and these folders beside it.
EXPORT_NAME, LABELLED, UNLABELLED = "labels.csv", "images", "unlabelled"
YES, NO = ("true", "yes", "1"), ("false", "no", "0")
NO_ID = {"-", "--", "?", "none", "unknown", "missing"}
SKIP = "skip"


def read_table(file: Path, options: TableOptions, known: Collection[str] = ()) -> list[LabelledImage]:
    """`known` are the model's labels, if it has any yet."""
    header, rows = read_rows(file, options)
    columns = choose_columns([name for name in header if name], list(rows.values()), options, file)
    labels = _one_label_each(_classes_by_line(rows, columns, known), options.blank, file)
    return images_in_rows(
        file, options, rows, columns, {line: {"label": clean_label(label)} for line, label in labels.items()}
    )


def images_in_rows(
    file: Path, options: TableOptions, rows: Mapping[int, Row], columns: Columns, truths: Mapping[int, dict[str, Any]]
) -> list[LabelledImage]:
    """`truths` has, for each line that is wanted, the image's `label` and any `findings` or `mask`."""
    finder = Finder(options.images or [file.parent])
    by_line = {
        line: _labelled_image(rows[line], truth, columns, finder, f"{file}, line {line}")
        for line, truth in truths.items()
    }
    _require_agreement(by_line, file)
    _require_all_or_none_split(by_line, file)
    images = list(by_line.values())
    if any(image.sample_gaps for image in images) and (file.parent / UNLABELLED).is_dir():
        unlabelled = tuple(files_under(file.parent / UNLABELLED))
        images = [replace(image, unlabelled=unlabelled) for image in images]
    return images


def _classes_by_line(rows: Mapping[int, Row], columns: Columns, known: Collection[str]) -> dict[int, list[str]]:
    if columns.label is None:
        return {line: [name for name in columns.one_hot if BINARY[row[name].lower()]] for line, row in rows.items()}
    cells = {line: clean_label(row[columns.label]) for line, row in rows.items()}
    classes = classes_in(cells.values(), known=known, is_plural=bare(columns.label).endswith("labels"))
    return {line: classes[cell] for line, cell in cells.items()}


def _one_label_each(classes: Mapping[int, list[str]], blank: str | None, file: Path) -> dict[int, str]:
    if several := [line for line, named in classes.items() if len(named) > 1]:
        raise DataError(
            f"{file} is multi-label: {counted(len(several), 'row')} of {len(classes):,} name several findings, "
            f"first on line {several[0]}. Train on it with --task findings. For one class an image, "
            "remove those rows, or pick one finding with --label-column."
        )
    labels = {line: named[0] for line, named in classes.items() if named}
    blanks = [line for line in classes if line not in labels]
    if blanks and not blank:
        raise DataError(
            f"{file}, line {blanks[0]} has no label ({counted(len(blanks), 'such row')} in all). Fill them in, "
            f"say what a blank means with --blank LABEL, or leave them out with --blank {SKIP}."
        )
    if blanks and blank == SKIP:
        log.warning(
            "Leaving out %s with no label. If those were the hard ones, the rest will flatter the model.",
            counted(len(blanks), "row"),
        )
    elif blanks and blank:
        as_spelt = spelt_as(blank, set(labels.values()))
        return {line: labels.get(line, as_spelt) for line in classes}
    return labels


def _labelled_image(row: Row, truth: dict[str, Any], columns: Columns, finder: Finder, where: str) -> LabelledImage:
    path, split, label = row[columns.path], row.get(SPLIT, ""), truth["label"]
    group = row[columns.group] if columns.group else ""
    if not path:
        raise DataError(f"{where} has no path. Fill it in or delete the line.")
    if "\n" in path + label + group:
        raise DataError(f"{where} begins a cell that spans lines. {UNCLOSED}")
    if split and split.lower() not in PART_NAMES:
        raise DataError(f"{where}: the split {split!r} is not train, val, calibration or test.")
    if (drawn := row.get(RANDOM_SAMPLE, YES[0]).lower()) not in YES + NO:
        raise DataError(f"{where}: {RANDOM_SAMPLE} must be true or false, not {drawn!r}.")
    has_no_id = bool(BLANK.fullmatch(group)) or group.lower() in NO_ID
    return LabelledImage(
        name=path,
        source=finder.find(path, where),
        **truth,
        group=None if has_no_id else group.casefold(),
        part=PART_NAMES.get(split.lower()),
        group_missing=columns.group is not None and has_no_id,
        random_sample=drawn in YES,
        is_exported=SAMPLE_GAPS in row,
        sample_gaps=int(row[SAMPLE_GAPS]) if row.get(SAMPLE_GAPS, "").isdecimal() else 0,
        device=row.get(SOURCE) or None,
        attributes={name: "" if BLANK.fullmatch(row[name]) else row[name] for name in columns.subgroups},
    )


def _require_agreement(by_line: Mapping[int, LabelledImage], file: Path) -> None:
    """Leaving such images out would flatter the model, since they are the hard ones."""
    first_line_of: dict[str, int] = {}
    disputes: dict[int, int] = {}
    for line, image in by_line.items():
        earlier = first_line_of.setdefault(str(image.source), line)
        if by_line[earlier].label != image.label:
            disputes.setdefault(earlier, line)
    if disputes:
        named = [
            f"{by_line[first].name!r} is {by_line[first].label!r} on line {first} "
            f"and {by_line[second].label!r} on line {second}"
            for first, second in disputes.items()
        ]
        raise DataError(
            f"{file} gives two labels to {counted(len(named), 'file')}: {'; '.join(named[:3])}. Settle each on one."
        )


def _require_all_or_none_split(by_line: Mapping[int, LabelledImage], file: Path) -> None:
    unsplit = [line for line, image in by_line.items() if image.part is None]
    if 0 < len(unsplit) < len(by_line):
        raise DataError(
            f"{file}, line {unsplit[0]}: {by_line[unsplit[0]].name} has no split, though others have. "
            "Fill the column or remove it."
        )
