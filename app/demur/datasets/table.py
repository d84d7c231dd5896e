"""Read labelled images from a CSV file, as spreadsheets and challenges publish it."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import StringIO
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from demur.datasets.labels import PART_NAMES, LabelledImage, clean_label, read_text
from demur.errors import DataError
from demur.images.files import files_under
from demur.spreadsheet import as_written
from demur.wording import counted, listed

log = logging.getLogger(__name__)

# `demur verdicts` writes a table of this name, with these further columns.
EXPORT_NAME, RANDOM_SAMPLE, SAMPLE_GAPS = "labels.csv", "random_sample", "sample_gaps"
LABELLED, UNLABELLED = "images", "unlabelled"  # the folders beside it
SPLIT, SOURCE = "split", "source"
YES, NO = ("true", "yes", "1"), ("false", "no", "0")
DELIMITERS = ",;\t|"
MISSING = {"", "n/a", "#n/a", "na", "nan", "null", "-", "--", "?", "none", "unknown", "missing"}
MAX_TITLE_LINES = 100

Row = dict[str, str]

# Each from the plainest name to the vaguest. A plainer one wins, and two that are as plain are ambiguous.
PATH_NAMES = (
    r"path",
    r"(image|img|file)(path|name|file|filename)?|fname|(image|img|isic)(id|index)|idcode",
    r"id|name|uuid",
)
LABEL_NAMES = (
    r"label",
    r"labels|(class|finding)(name|labels?)?|dx|diagnosis|target|category|level|grade|benignmalignant",
)
GROUP_NAMES = (
    r"group",
    r"(patient|subject|participant)(id|no|nr|number)?|pid",
    r"(lesion|slide|case|study)(id|no|nr|number)?",
)
BINARY = {"0": False, "0.0": False, "0,0": False, "false": False, "1": True, "1.0": True, "1,0": True, "true": True}
NO_COLUMN = "none"


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None  # "none" takes none
    images: Sequence[Path] = ()  # where to look for the files. By default, beside and below the table.
    guess_group: bool = True  # the first release took only a column named group

    @property
    def is_stated(self) -> bool:
        return any([self.path_column, self.label_column, self.group_column, self.images])


@dataclass(frozen=True)
class Columns:
    path: str
    label: str | None
    one_hot: tuple[str, ...]  # a column for each class, if there is no label column
    group: str | None


class Finder:
    """Finds the file that a row means, though its folder or its extension may be left out."""

    def __init__(self, roots: Sequence[Path]) -> None:
        if absent := [root for root in roots if not root.is_dir()]:
            raise DataError(f"--images names {absent[0]}, which is not a folder.")
        self.roots = roots

    def find(self, written: str, where: str) -> Path:
        """A file that is nowhere comes back as it was written, to be listed among the unreadable."""
        name = written.replace("\\", "/")
        matches = [root / name for root in self.roots if (root / name).is_file()]
        if not matches and not Path(name).is_absolute():
            matches = self._by_ending.get(PurePosixPath(name).as_posix(), [])
        if len(matches) > 1 and len({match.resolve() for match in matches}) > 1:
            raise DataError(
                f"{where}: {written!r} could be {matches[0]} or {matches[1]}. Name the folders to search with --images."
            )
        return matches[0] if matches else self.roots[0] / name

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        """One walk lists each file under every ending of its path, with and without its extension."""
        index = defaultdict(list)
        for root in self.roots:
            for file in files_under(root):
                *folders, name = file.parts[len(root.parts) :]
                for depth in range(len(folders) + 1):
                    for last in {name, file.stem}:
                        index["/".join([*folders[depth:], last])].append(file)
        return index


def read_table(file: Path, options: TableOptions) -> list[LabelledImage]:
    try:
        header, rows = _read_rows(file, options)
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Look for a quote that is never closed.") from None
    columns = _choose_columns([name for name in header if name], list(rows.values()), options, file)
    _require_one_label_each(rows, columns, file)
    finder = Finder(options.images or [file.parent])
    images = [_labelled_image(row, columns, finder, f"{file}, line {line}") for line, row in rows.items()]
    if SAMPLE_GAPS in header and (file.parent / UNLABELLED).is_dir():
        unlabelled = tuple(files_under(file.parent / UNLABELLED))
        images = [replace(image, unlabelled=unlabelled) for image in images]
    if len({image.part is None for image in images}) > 1:
        unsplit = next(image for image in images if image.part is None)
        raise DataError(f"{file}: {unsplit.name} has no split, though others have. Fill the column or remove it.")
    return images


def _read_rows(file: Path, options: TableOptions) -> tuple[list[str], dict[int, Row]]:
    """The header, and each row by its line number."""
    lines = StringIO(read_text(file), newline=None).readlines()
    skipped, delimiter, header = _find_header(lines, options, file)
    reader = csv.reader(lines[skipped + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for written in reader:
        number = skipped + 1 + reader.line_num
        cells = [as_written(cell.strip()) for cell in written]
        if any(cells[len(header) :]):
            raise DataError(f"{file}, line {number} has more cells than the header. Quote any {delimiter!r}.")
        repeats_the_header = [cell.lower() for cell in cells] == [name.lower() for name in header]
        if any(cells) and not repeats_the_header:
            rows[number] = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
    return header, rows


def _find_header(lines: Sequence[str], options: TableOptions, file: Path) -> tuple[int, str, list[str]]:
    """The first line that names a column of images, which also shows the delimiter."""
    for skipped, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if _could_be_header(cells, options):
                own_spelling = {_bare(name): name for name in (SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS)}
                header = [own_spelling.get(_bare(cell), cell) for cell in cells]
                if header.count(SPLIT) > 1:
                    raise DataError(f"{file} has two columns named {SPLIT}.")
                return skipped, delimiter, header
    wanted = f"the column {options.path_column!r}" if options.path_column else "the columns path and label"
    begins = f" It begins {lines[0].strip()[:100]!r}." if lines and lines[0].strip().isprintable() else ""
    raise DataError(f"{file} has no header with {wanted}.{begins} Name others with --path-column and --label-column.")


def _require_one_label_each(rows: dict[int, Row], columns: Columns, file: Path) -> None:
    if columns.label is None:
        several = [line for line, row in rows.items() if len(_marked(row, columns)) > 1]
    else:
        values = {row[columns.label] for row in rows.values()}
        # A bar in a label is a list only if one of its items is a label too, or the column's name says so.
        is_plural = _bare(columns.label).endswith("labels")
        lists = {value for value in values if "|" in value and (is_plural or values & set(value.split("|")))}
        several = [line for line, row in rows.items() if row[columns.label] in lists]
    if several:
        raise DataError(
            f"{file} is multi-label: {counted(len(several), 'row')} of {len(rows):,} name several findings, "
            f"first on line {several[0]}. Demur gives an image one class: remove those rows, "
            "or pick one finding with --label-column."
        )


def _marked(row: Row, columns: Columns) -> list[str]:
    return [name for name in columns.one_hot if BINARY[row[name].lower()]]


def _labelled_image(row: Row, columns: Columns, finder: Finder, where: str) -> LabelledImage:
    path, split = row[columns.path], row.get(SPLIT, "")
    label = row[columns.label] if columns.label else "".join(_marked(row, columns))
    group = row[columns.group] if columns.group else ""
    if not path or not label or label.startswith("#N/A"):
        raise DataError(f"{where} has no {'label' if path else 'path'}. Fill it in or delete the line.")
    if "\n" in path + label + group:
        raise DataError(f"{where} ends a cell that spans lines. Look for a quote that is never closed.")
    if split and split.lower() not in PART_NAMES:
        raise DataError(f"{where}: the split {split!r} is not train, val, calibration or test.")
    if (drawn := row.get(RANDOM_SAMPLE, YES[0]).lower()) not in YES + NO:
        raise DataError(f"{where}: {RANDOM_SAMPLE} must be true or false, not {drawn!r}.")
    return LabelledImage(
        name=path,
        source=finder.find(path, where),
        label=clean_label(label),
        group=None if group.lower() in MISSING else group.casefold(),
        part=PART_NAMES.get(split.lower()),
        group_missing=columns.group is not None and group.lower() in MISSING,
        random_sample=drawn in YES,
        sample_gaps=int(row[SAMPLE_GAPS]) if row.get(SAMPLE_GAPS, "").isdecimal() else 0,
        device=row.get(SOURCE) or None,
    )


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _could_be_header(cells: Sequence[str], options: TableOptions) -> bool:
    names = [_bare(cell) for cell in cells if cell]
    if options.path_column:
        return _bare(options.path_column) in names
    return len(names) > 1 and any(re.fullmatch(pattern, name) for pattern in PATH_NAMES for name in names)


def _choose_columns(header: Sequence[str], rows: Sequence[Row], options: TableOptions, file: Path) -> Columns:
    """Tell which columns hold the image, its label and its patient."""

    def choose(flag: str, given: str | None, patterns: Sequence[str]) -> str | None:
        if given is not None:
            patterns = [re.escape(_bare(given))]
        for pattern in patterns:
            candidates = [name for name in header if re.fullmatch(pattern, _bare(name))]
            if len(candidates) > len(set(map(_bare, candidates))):
                raise DataError(f"{file} has two columns named {candidates[0]}.")
            if len(candidates) > 1:
                raise DataError(f"{file} has the columns {listed(candidates)}. Say which is meant with {flag}.")
            if candidates:
                return candidates[0]
        if given is not None:
            raise DataError(f"{file} has no column {given!r} for {flag}. It has {listed(header, 20)}.")
        return None

    path = choose("--path-column", options.path_column, PATH_NAMES)
    assert path is not None, "the header was found by it"
    label = choose("--label-column", options.label_column, LABEL_NAMES)
    group_names = GROUP_NAMES if options.guess_group else GROUP_NAMES[:1]
    group = None if options.group_column == NO_COLUMN else choose("--group-column", options.group_column, group_names)
    one_hot = () if label else tuple(name for name in header if name not in (path, group) and _is_binary(name, rows))
    if label is None and len(one_hot) < 2:
        raise DataError(f"{file} has no column of labels among {listed(header, 20)}. Name it with --label-column.")

    columns = Columns(path, label, one_hot, group)
    _report(columns, header, file)
    return columns


def _is_binary(name: str, rows: Sequence[Row]) -> bool:
    return bool(name) and all(row[name].lower() in BINARY for row in rows)


def _report(columns: Columns, header: Sequence[str], file: Path) -> None:
    taken = {"images": columns.path, "labels": columns.label or listed(columns.one_hot), "groups": columns.group}
    if not {_bare(name) for name in taken.values() if name} <= {"path", "label", "group"}:
        log.info("%s: taking %s.", file.name, listed([f"{role} from {name}" for role, name in taken.items() if name]))
    unused = [
        name
        for name in header
        if name not in (columns.path, columns.label, columns.group) and re.fullmatch("|".join(GROUP_NAMES), _bare(name))
    ]
    if unused:
        log.warning(
            "The column %s is not used. Images of one patient are not independent, and a certificate that takes "
            "them so is untrue. If it holds the wider grouping, pass --group-column.",
            unused[0],
        )
