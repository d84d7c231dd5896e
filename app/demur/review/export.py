"""Reviewed images, as a data set that `train`, `calibrate` and `evaluate` read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, or_, select

from demur.datasets.columns import RANDOM_SAMPLE, SAMPLE_GAPS
from demur.datasets.table import EXPORT_NAME, LABELLED, UNLABELLED
from demur.errors import DataError
from demur.images.decoding import suffix_for
from demur.images.masks import as_rejected
from demur.review import outlines, panels
from demur.review.decisions import CASE_ID, IN_FULL, REVIEWED, VERDICT
from demur.review.files import content_of
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.tables import AnyRow, decisions, files, images, models
from demur.spreadsheet import ENCODING, write_csv
from demur.storage import atomic_write
from demur.tasks.mask import ACCEPT
from demur.watch.readers import settling

MAX_GAPS = 0.1
MASKS, REJECTED = "masks", "rejected"  # folders


@dataclass(frozen=True)
class Selection:
    model: str
    since: datetime | None = None
    source: str | None = None
    frame: int = 0

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        """On decisions."""
        conditions = [decisions.c.model == self.model]
        if self.since:
            conditions.append(decisions.c.time >= self.since.timestamp())
        if self.source:
            conditions.append(decisions.c.source == self.source)
        return conditions


@dataclass(frozen=True)
class Exported:
    images: int
    random: int  # of them, those that may certify
    gaps: int  # drawn at random, but passed over, answered with "cannot tell" or not settled
    rejected: int | None = None  # outlines, if those are what was judged


def export(connection: Connection, selection: Selection, folder: Path) -> Exported:
    """`connection` must read one snapshot, or an erasure could take an image away midway."""
    rows = _candidates(connection, selection)
    labelled = [row for row in rows if row.verdict is not None and row.stored is not None]
    if not labelled:
        raise DataError(
            f"{selection.model} has no reviewed image that fits. Images are deleted after their retention time."
        )

    task = task_of(labelled[-1])
    if any(row.task != task.name for row in labelled):
        raise DataError(f"{selection.model} has done more than one task. Choose the latest with --since.")
    if task.judges_the_answer:
        return _export_outlines(connection, labelled, folder)

    # What has not been reached yet leaves the sample fair. What was passed over may be just the hard images.
    sound = {row.number for row in labelled if row.in_the_sample and _is_sound(connection, row)}
    first, last = min(sound, default=0), max(sound, default=0)
    gaps = [row for row in rows if row.number not in sound and _is_gap(row, first, last)]
    is_fair = len(gaps) <= MAX_GAPS * (len(gaps) + len(sound))

    entries = [
        _as_entry(row, _write_image(connection, row, folder, LABELLED), _cells(row))
        | {RANDOM_SAMPLE: row.number in sound and is_fair, SAMPLE_GAPS: len(gaps)}
        for row in labelled
    ]
    for row in gaps:
        if is_fair and row.stored is not None:
            _write_image(connection, row, folder, UNLABELLED)
    _write_table(entries, folder)
    return Exported(len(labelled), len(sound) if is_fair else 0, len(gaps))


def _export_outlines(connection: Connection, judged: Sequence[AnyRow], folder: Path) -> Exported:
    """An accepted mask is the model's own, and would have a Dice of 1. So it may train, but never certify."""
    accepted: list[dict[str, Any]] = []
    rejected: list[dict[str, Any]] = []
    for row in judged:
        png = outlines.content_of(connection, row.image, row.question)
        if png is None:  # its image was deleted, and has since come back for another model
            continue
        if row.verdict == ACCEPT:
            accepted.append(_write_outline(connection, row, png, folder))
        else:
            rejected.append(_write_outline(connection, row, as_rejected(png), folder / REJECTED))
    for entries, its_folder in ((accepted, folder), (rejected, folder / REJECTED)):
        if entries:
            _write_table(entries, its_folder)
    return Exported(len(accepted), random=0, gaps=0, rejected=len(rejected))


def _write_outline(connection: Connection, row: AnyRow, png: bytes, folder: Path) -> dict[str, Any]:
    image, mask = _write_image(connection, row, folder, LABELLED), f"{MASKS}/{row.id}.png"
    with atomic_write(folder / mask) as file:
        file.write(png)
    return _as_entry(row, image, {"mask": mask}) | {RANDOM_SAMPLE: False}


def _write_table(entries: list[dict[str, Any]], folder: Path) -> None:
    has_cases = any(entry["group"] for entry in entries)
    columns = dict.fromkeys(column for entry in entries for column in entry)  # versions may differ in their findings
    table = StringIO()
    write_csv(table, [column for column in columns if has_cases or column != "group"], entries)
    with atomic_write(folder / EXPORT_NAME) as file:
        file.write(table.getvalue().encode(ENCODING))


def _candidates(connection: Connection, selection: Selection) -> Sequence[AnyRow]:
    """One decision for each image: the first that was drawn, or else the first.

    A version with other labels has a verdict of its own. So a later decision is taken where only it has one.
    """
    known = sorted(set(connection.scalars(select(models.c.name))))
    if selection.model not in known:
        raise DataError(f"The database has no model {selection.model!r}. It has {known}.")
    columns = [decisions.c[name] for name in ("number", "id", "time", "source", "image", "question", "label")]
    in_the_sample = _in_the_sample(connection, selection).label("in_the_sample")
    query = select(*columns, *OF_ITS_TASK, in_the_sample, CASE_ID, REVIEWED, VERDICT, files.c.image.label("stored"))
    query = query.select_from(IN_FULL.outerjoin(files, files.c.image == images.c.number)).where(
        *selection.conditions, images.c.frame == selection.frame, or_(decisions.c.audited, REVIEWED)
    )
    by_image: dict[int, AnyRow] = {}
    for row in connection.execute(query.order_by(decisions.c.number)):
        earlier = by_image.get(row.image)
        if earlier is None or _worth(row) > _worth(earlier):
            by_image[row.image] = row
    return sorted(by_image.values(), key=lambda row: row.number)


def _worth(row: AnyRow) -> tuple[bool, bool]:
    return bool(row.in_the_sample), row.verdict is not None


def _in_the_sample(connection: Connection, selection: Selection) -> ColumnElement[bool]:
    """Doubtful answers and some sources are drawn more often. Without those further draws, the rest is even."""
    sources = select(decisions.c.source).distinct().where(*selection.conditions, decisions.c.audited)
    is_of_one_source = len(connection.scalars(sources.limit(2)).all()) == 1
    is_even = decisions.c.representative_of_source if is_of_one_source else decisions.c.representative
    return and_(decisions.c.audited, is_even.is_not(False))


def _is_sound(connection: Connection, row: AnyRow) -> bool:
    """Its verdict is settled, and was not changed to the model's opinion once that had been seen."""
    task, panel = task_of(row), panels.of(connection, row.image, row.question)
    if panel.blind and panel.awaits_a_reader and panel.disputes([row.label], task):
        return False
    questions = zip(panel.by_question(task), task.split(row.label), task.split(row.verdict), strict=True)
    for its_panel, said, verdict in questions:
        unswayed = settling(its_panel.blind or its_panel.entries[:1])
        if unswayed is None:
            return False
        if said is not None and verdict == said != unswayed.value:
            return False
    return True


def _write_image(connection: Connection, row: AnyRow, folder: Path, subfolder: str) -> str:
    content = content_of(connection, row.image)
    path = f"{subfolder}/{row.id}{suffix_for(content)}"
    with atomic_write(folder / path) as file:
        file.write(content)
    return path


def _cells(row: AnyRow) -> dict[str, Any]:
    """Its label, or a column for each finding that is blank where it is unknown."""
    task = task_of(row)
    if not task.findings:
        return {"label": row.verdict}
    answers = zip(task.findings, task.split(row.verdict), strict=True)
    return {finding: None if answer is None else task.answers.index(answer) for finding, answer in answers}


def _as_entry(row: AnyRow, path: str, cells: dict[str, Any]) -> dict[str, Any]:
    time = datetime.fromtimestamp(row.time, UTC).isoformat(timespec="seconds")
    if taken := sorted(cells.keys() & {"path", "group", "source", "time", "split", RANDOM_SAMPLE, SAMPLE_GAPS}):
        raise DataError(
            f"A finding is named {taken[0]!r}, as another column of the table is, so it cannot be exported."
        )
    return {"path": path, **cells, "group": row.case_id, "source": row.source, "time": time}


def _is_gap(row: AnyRow, first: int, last: int) -> bool:
    """`first` and `last` number the drawn images that are exported."""
    is_from_before = row.stored is None and row.number < first  # deleted by age, like all of its time
    was_reached = row.reviewed or row.number < last
    has_only_lost_its_file = row.verdict is not None and row.stored is None
    return bool(row.in_the_sample and was_reached and not (is_from_before or has_only_lost_its_file))
