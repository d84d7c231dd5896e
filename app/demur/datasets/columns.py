"""Tell which columns of a table hold the image, its label and its patient."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from demur.datasets.labels import PART_NAMES
from demur.errors import DataError
from demur.wording import listed

log = logging.getLogger(__name__)

Row = dict[str, str]

# `demur verdicts` writes these columns too.
SPLIT, SOURCE, RANDOM_SAMPLE, SAMPLE_GAPS = "split", "source", "random_sample", "sample_gaps"

# Each from the plainest name to the vaguest. A plainer one wins, and two that are as plain are ambiguous.
PATH_NAMES = (
    r"path",
    r"(image|img|file)(path|name|file|filename)?|fname|(image|img|isic)(id|index)|idcode",
    r"id|name|uuid",
)
LABEL_NAMES = (
    r"label",
    r"labels|(class|finding)(name|labels?)?|dx|diagnosis|target|category|level|grade|benignmalignant",
    r"choices?",
)
ANY_LABEL_NAME = "|".join(LABEL_NAMES)
MASK_NAMES = (
    r"(mask|seg|segmentation)(path|name|file|filename)?",
    r"(label|annotation|gt|groundtruth|target)(path|name|file|filename)?",
)
GROUP_NAMES = (
    r"group",
    r"(patient|subject|participant)(id|no|nr|number)?|pid",
    r"(lesion|slide|case|study)(id|no|nr|number)?",
)
MAY_BE_GROUPS = r"mrn|(study|series)instanceuid|accession(no|number)?|(specimen|donor)(id)?"
NOT_LABELS = r"(patient)?(sex|gender|age)|site|view(position)?|scanner"
IMAGE_FILE = re.compile(r".+\.(png|jpe?g|tiff?|bmp|gif|webp|dcm)(\?.*)?", re.IGNORECASE)
LABEL_STUDIO_COLUMNS = {"annotation_id", "annotator", "lead_time", "choice"}
ROBOFLOW_TABLE = "_classes.csv"
SYNONYMS = {"sex": "gender", "gender": "sex"}
BINARY = {"0": False, "0.0": False, "0,0": False, "false": False, "1": True, "1.0": True, "1,0": True, "true": True}
NO_COLUMN = "none"
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")  # also within PatientAge


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None  # "none" takes none
    images: Sequence[Path] = ()  # where to look for the files. By default, beside and below the table.
    guess_group: bool = True  # the first release took only a column named group
    group_by_path: bool = True  # the first two found no patients or copies in paths
    encoding: str | None = None
    blank: str | None = None  # the label that a blank stands for, or "skip"
    subgroup_columns: Sequence[str] = ()  # whose values each image carries along

    @property
    def is_stated(self) -> bool:
        """Whether it says anything that only a table given by name can honour."""
        return any([self.path_column, self.label_column, self.group_column not in (None, NO_COLUMN), self.images])


@dataclass(frozen=True)
class Columns:
    path: str
    label: str | None
    one_hot: tuple[str, ...]  # a column for each class or finding, if there is no label column
    group: str | None
    subgroups: tuple[str, ...]


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def could_be_header(cells: Sequence[str], options: TableOptions) -> bool:
    names = [bare(cell) for cell in cells if cell]
    if options.path_column:
        return bare(options.path_column) in names
    label_names = re.escape(bare(options.label_column)) if options.label_column else ANY_LABEL_NAME
    if len(names) == 2 and cells[0].endswith(":") and not re.fullmatch(label_names, names[1]):
        return False  # a line of a title, such as `Name:` and the author's
    return len(names) > 1 and any(re.fullmatch(pattern, name) for pattern in PATH_NAMES for name in names)


def choose_columns(header: Sequence[str], rows: Sequence[Row], options: TableOptions, file: Path) -> Columns:
    """For a table of classes."""
    if file.name == ROBOFLOW_TABLE and not options.is_stated and _has_only_classes(header, rows):
        return Columns(header[0], None, tuple(header[1:]), None, _subgroup_columns(header, options, file))

    columns = columns_of_images(header, rows, options, file)
    label = choose_column(header, "--label-column", options.label_column, label_names_for(header), file)
    others = [name for name in header if name not in (columns.path, columns.group)]
    one_hot = () if label else tuple(name for name in others if _is_binary(name, rows))
    if label is None and len(one_hot) < 2:
        has_masks = choose_column(header, "--label-column", None, MASK_NAMES[:1], file)
        advice = "For masks, pass --task mask." if has_masks else "Name it with --label-column."
        raise DataError(f"{file} has no column of labels among {listed(header, 20)}. {advice}")
    columns = replace(columns, label=label, one_hot=one_hot)
    report_columns(columns, header, rows, file)
    if not options.label_column:
        _warn_of_other_labels(columns, header, rows)
    return columns


def columns_of_images(header: Sequence[str], rows: Sequence[Row], options: TableOptions, file: Path) -> Columns:
    """All but those of the labels, which differ by task."""
    subgroups = _subgroup_columns(header, options, file)
    path = choose_column(header, "--path-column", options.path_column, PATH_NAMES, file)
    assert path is not None, "the header was found by it"
    if _is_label_studios(header) and not options.path_column and (of_files := _files_beside_an_id(path, header, rows)):
        path = _the_only(of_files, "--path-column", file)
    group = None
    if options.group_column != NO_COLUMN:
        names = GROUP_NAMES if options.guess_group else GROUP_NAMES[:1]
        group = choose_column(header, "--group-column", options.group_column, names, file)
    return Columns(path, None, (), group, subgroups)


def choose_column(header: Sequence[str], flag: str, given: str | None, names: Sequence[str], file: Path) -> str | None:
    """The one that `flag` has given, or else the first that one of these patterns fits."""
    for pattern in names if given is None else [re.escape(bare(given))]:
        if candidates := [name for name in header if re.fullmatch(pattern, bare(name))]:
            return _the_only(candidates, flag, file)
    if given is not None:
        raise _no_such_column(given, flag, header, file)
    return None


def label_names_for(header: Sequence[str]) -> Sequence[str]:
    """In Label Studio's export, other columns than `choice` came with the images."""
    return (LABEL_NAMES[0], LABEL_NAMES[-1], *LABEL_NAMES[1:-1]) if _is_label_studios(header) else LABEL_NAMES


def report_columns(columns: Columns, header: Sequence[str], rows: Sequence[Row], file: Path) -> None:
    _report(columns, header, file)
    _warn_of_what_is_misread(columns, header, rows)


def _is_label_studios(header: Sequence[str]) -> bool:
    return len(LABEL_STUDIO_COLUMNS.intersection(header)) > 1  # one of them may be chance


def _subgroup_columns(header: Sequence[str], options: TableOptions, file: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_subgroup_column(given, header, file) for given in options.subgroup_columns))


def _subgroup_column(given: str, header: Sequence[str], file: Path) -> str:
    """By its name, or by one word of it: `age` for `Patient Age`."""
    wanted = bare(given)
    by_name = [name for name in header if bare(name) == wanted]
    by_word = [name for name in header if {wanted, SYNONYMS.get(wanted)} & set(map(bare, WORD.findall(name)))]
    if not (by_name or by_word):
        raise _no_such_column(given, "--by", header, file)
    return _the_only(by_name or by_word, "--by", file)


def _the_only(candidates: Sequence[str], flag: str, file: Path) -> str:
    if len(candidates) > len(set(map(bare, candidates))):
        raise DataError(f"{file} has two columns named {candidates[0]}.")
    if len(candidates) > 1:
        raise DataError(f"{file} has the columns {listed(candidates)}. Say which is meant with {flag}.")
    return candidates[0]


def _no_such_column(given: str, flag: str, header: Sequence[str], file: Path) -> DataError:
    return DataError(f"{file} has no column {given!r} for {flag}. It has {listed(header, 20)}.")


def _files_beside_an_id(path: str, header: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The columns that name image files, where `path` may only number the rows."""
    may_number_the_rows = bare(path) == "id" and all(row[path].isdecimal() for row in rows)
    return [name for name in header if _names_files(name, rows)] if may_number_the_rows else []


def _names_files(name: str, rows: Sequence[Row]) -> bool:
    cells = [row[name] for row in rows if row[name]]
    return bool(cells) and all(IMAGE_FILE.fullmatch(cell) for cell in cells)


def _is_binary(name: str, rows: Sequence[Row]) -> bool:
    return bool(name) and all(row[name].lower() in BINARY for row in rows)


def _has_only_classes(header: Sequence[str], rows: Sequence[Row]) -> bool:
    """After the files. They may be called anything, such as `target` or `lesion`."""
    return len(header) > 2 and all(_is_binary(name, rows) for name in header[1:])


def _may_hold_labels(name: str, columns: Columns, rows: Sequence[Row]) -> bool:
    is_used = name in (columns.path, columns.group, *columns.one_hot, *columns.subgroups, SPLIT, SOURCE)
    has_few_values = 1 < len({row[name] for row in rows}) <= len(rows) / 2
    return has_few_values and not is_used and not re.fullmatch(NOT_LABELS, bare(name))


def _report(columns: Columns, header: Sequence[str], file: Path) -> None:
    taken = {"images": columns.path, "labels": columns.label or listed(columns.one_hot), "groups": columns.group}
    if not {bare(name) for name in taken.values() if name} <= {"path", "label", "mask", "group"}:
        log.info("%s: taking %s.", file.name, listed([f"{role} from {name}" for role, name in taken.items() if name]))
    candidates = "|".join(GROUP_NAMES if columns.group else [*GROUP_NAMES, MAY_BE_GROUPS])
    unused = [
        name
        for name in header
        if name not in (columns.path, columns.label, columns.group) and re.fullmatch(candidates, bare(name))
    ]
    if unused:
        log.warning(
            "The column %s is not used. Images of one patient are not independent, and a certificate that takes "
            "them so is untrue. If it holds the wider grouping, pass --group-column.",
            unused[0],
        )


def _warn_of_other_labels(columns: Columns, header: Sequence[str], rows: Sequence[Row]) -> None:
    """Columns of 0 and 1 may be pandas' dummies. Label Studio puts its `choice` beside the labels that it was given."""
    if columns.one_hot:
        others = [name for name in header if _may_hold_labels(name, columns, rows)]
    elif "choice" in header:
        others = [name for name in header if name != columns.label and re.fullmatch(ANY_LABEL_NAME, bare(name))]
    else:
        others = []
    if others:
        taken = columns.label or listed(columns.one_hot)
        log.warning("The labels are taken from %s. If %s holds them, pass --label-column.", taken, others[0])


def _warn_of_what_is_misread(columns: Columns, header: Sequence[str], rows: Sequence[Row]) -> None:
    def holds_parts(name: str) -> bool:
        return bare(name) == "isvalid" or {row[name].lower() for row in rows} <= PART_NAMES.keys()

    if rows and SPLIT not in header and (split := next(filter(holds_parts, header), None)):
        log.warning(
            "The column %s is not used. To keep its split, name it split, with train, val or test in it.", split
        )
    if of_files := _files_beside_an_id(columns.path, header, rows):
        log.warning("The images are found by their id. If %s names them, pass --path-column.", of_files[0])
    if columns.group and any(ROUNDED_ID.fullmatch(row[columns.group]) for row in rows):
        log.warning(
            "A spreadsheet has rounded ids in %s, as in 1.2E+11. Several patients may count as one.", columns.group
        )
