"""Read images with their masks: from a table, or from two parallel folders."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from demur.datasets.cells import BLANK
from demur.datasets.columns import MASK_NAMES, TableOptions, choose_column, columns_of_images, report_columns
from demur.datasets.labels import PART_NAMES, Labelled, LabelledImage, Labels, Part
from demur.datasets.layouts import require_a_table, require_images, with_groups
from demur.datasets.locating import Finder
from demur.datasets.mask_files import MaskFile
from demur.datasets.mask_values import Legend, read_legend
from demur.datasets.rows import read_rows
from demur.datasets.table import EXPORT_NAME, SKIP, images_in_rows
from demur.errors import DataError, ImageError
from demur.images import DEFAULT_MAX_PIXELS, Preprocessing
from demur.images.files import entries, files_under, printable
from demur.images.reading import read_with_geometry
from demur.wording import counted, listed

log = logging.getLogger(__name__)

EMPTY = "empty"  # for --blank
MASK_WORDS = r"masks?|labels?|annotations?|seg(mentations?)?|gt|ground[ _-]?truth"
MASK_FOLDER = re.compile(rf"(.*[ _-])?({MASK_WORDS})(class|tr)?", re.IGNORECASE)
IMAGE_FOLDER = re.compile(r"(.*[ _-]|jpeg)?(images?|imgs?|pictures?|photos?)(tr)?", re.IGNORECASE)
MASK_AFFIX = re.compile(rf"^({MASK_WORDS})[ _.-]|[ _.-]({MASK_WORDS})$", re.IGNORECASE)
IMAGE_AFFIX = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|0000)$", re.IGNORECASE)  # the last is nnU-Net's


class Pair(NamedTuple):
    image: LabelledImage  # with no mask yet
    mask: Path | None
    mask_name: str


def read_masks(data: Path, table: TableOptions, labels: Labels) -> Labelled:
    if table.blank not in (None, SKIP, EMPTY):
        raise DataError(f"For masks, --blank takes {EMPTY} or {SKIP}, not {table.blank!r}.")
    if (data / EXPORT_NAME).is_file() and _names_masks(data / EXPORT_NAME, table):  # it may know the patients too
        data /= EXPORT_NAME
        log.info("Reading %s.", data)
    if data.is_dir() and table.is_stated:
        raise DataError(f"The flags for columns and --images are for a table, and {data} is none. Give the CSV file.")
    pairs = _with_the_missing_settled(
        list(_in_folders(data)) if data.is_dir() else _in_a_table(data, table), table.blank
    )
    require_images([pair.image for pair in pairs if pair.mask], data, table)

    legend = read_legend({pair.mask: pair.mask_name for pair in pairs if pair.mask}, labels)
    if unedited := [mask.name for mask in legend.files.values() if mask.is_unedited]:
        log.warning(
            "A model drew %s, such as %r. Those can train, but neither certify nor test: it would judge itself.",
            *(counted(len(unedited), "mask"), unedited[0]),
        )
    return Labelled(with_groups([_with_its_mask(pair, legend) for pair in pairs], table), legend.labels, legend.values)


def _names_masks(file: Path, table: TableOptions) -> bool:
    try:
        header, _ = read_rows(file, table)
    except DataError:
        return False
    return choose_column(header, "--label-column", table.label_column, MASK_NAMES[:1], file) is not None


def _in_a_table(file: Path, table: TableOptions) -> list[Pair]:
    require_a_table(file)
    header, rows = read_rows(file, table)
    header = [name for name in header if name]
    column = choose_column(header, "--label-column", table.label_column, MASK_NAMES, file)
    if column is None:
        raise DataError(f"{file} has no column of masks among {listed(header, 20)}. Name it with --label-column.")
    columns = replace(columns_of_images(header, list(rows.values()), table, file), label=column)
    report_columns(columns, header, list(rows.values()), file)

    images = images_in_rows(file, table, rows, columns, {line: {"label": row[column]} for line, row in rows.items()})
    finder, pairs = Finder([*table.images, file.parent]), []
    for image, (line, row) in zip(images, rows.items(), strict=True):
        mask = None if BLANK.fullmatch(row[column]) else finder.find(row[column], f"{file}, line {line}")
        if mask == image.source:
            raise DataError(f"{file}, line {line} gives {image.name!r} as its own mask. Add the mask's folder.")
        pairs.append(Pair(image, mask, row[column]))
    return pairs


def _in_folders(root: Path) -> Iterator[Pair]:
    """The two folders may lie within one for each part, or each hold one for each part."""
    parts = {folder: PART_NAMES.get(folder.name.lower()) for folder in entries(root) if folder.is_dir()}
    has_parts = bool(parts) and all(parts.values())
    for folder, part in parts.items() if has_parts else [(root, None)]:
        images, masks = _two_folders(folder)
        by_name, used = _by_name(masks), set()
        for file in files_under(images):
            inside = file.relative_to(images)
            mask = next((by_name[name] for name in _names_of_its_mask(inside) if name in by_name), None)
            if mask in used:
                raise DataError(f"{mask} would be the mask of two images, of which one is {file}. Rename it.")
            used |= {mask} - {None}
            image = LabelledImage(printable(file.relative_to(root)), file, "", part=part or _part_of(inside))
            yield Pair(image, mask, printable(mask.relative_to(root)) if mask else "")
        if orphans := sorted(set(by_name.values()) - used):
            log.warning("Skipping %s with no image, such as %r.", counted(len(orphans), "mask"), printable(orphans[0]))


def _two_folders(parent: Path) -> tuple[Path, Path]:
    folders = [path for path in entries(parent) if path.is_dir()]
    masks = [folder for folder in folders if MASK_FOLDER.fullmatch(folder.name)]
    others = [folder for folder in folders if folder not in masks]
    images = others if len(others) == 1 else [folder for folder in others if IMAGE_FOLDER.fullmatch(folder.name)]
    if len(images) != 1 or len(masks) != 1:
        found = listed([repr(printable(folder.name)) for folder in folders]) or "none"
        raise DataError(
            f"{parent} must hold one folder of images and one of masks, such as images and masks. It has {found}. "
            "Or give a table with the columns path and mask."
        )
    return images[0], masks[0]


def _by_name(masks: Path) -> Mapping[str, Path]:
    """Each under its own name and, unless another has that, under its name without `_mask` or the like."""
    exact: dict[str, Path] = {}
    trimmed: dict[str, Path] = {}
    for file in files_under(masks):
        name = file.relative_to(masks).with_suffix("")
        for index, key in ((exact, _key(name)), (trimmed, _key(name.parent / MASK_AFFIX.sub("", name.name)))):
            if index.setdefault(key, file) != file:
                raise DataError(f"{index[key]} and {file} are masks of one image. Merge them, or remove one.")
    return trimmed | exact


def _names_of_its_mask(image: Path) -> list[str]:
    """The likeliest first: for a.jpg those are a.png and a.jpg.png, and for img_1.jpg also mask_1.png."""
    stem = image.with_suffix("")
    return [_key(stem), _key(image), _key(stem.parent / IMAGE_AFFIX.sub("", stem.name))]


def _key(name: Path) -> str:
    return name.as_posix().casefold()


def _part_of(inside: Path) -> Part | None:
    return PART_NAMES.get(inside.parts[0].lower()) if len(inside.parts) > 1 else None


def _with_the_missing_settled(pairs: list[Pair], blank: str | None) -> list[Pair]:
    missing = [pair.image.name for pair in pairs if pair.mask is None]
    if missing and blank is None:
        raise DataError(
            f"No mask for {counted(len(missing), 'image')}: {listed(list(map(repr, missing)), 5)}. Add them, "
            f"pass --blank {EMPTY} if they show nothing to outline, or leave them out with --blank {SKIP}."
        )
    if missing and blank == SKIP:
        log.warning("Leaving out %s with no mask.", counted(len(missing), "image"))
        return [pair for pair in pairs if pair.mask]
    return pairs


def _with_its_mask(pair: Pair, legend: Legend) -> LabelledImage:
    if pair.mask:
        mask = legend.files[pair.mask]
        may_certify = pair.image.random_sample and not mask.is_unedited
        return replace(pair.image, label=f"mask {legend.digests[pair.mask]}", mask=mask, random_sample=may_certify)
    try:
        width, height, _ = read_with_geometry(pair.image.source, Preprocessing(size=1), 0, DEFAULT_MAX_PIXELS).geometry
    except ImageError:  # it will be listed among the unreadable
        width = height = 0
    return replace(pair.image, label="no mask", mask=MaskFile("", None, (width, height)))
