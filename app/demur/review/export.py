"""Reviewed images, as a data set that `train`, `calibrate` and `evaluate` read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, or_, select

from demur.datasets.table import EXPORT_NAME, RANDOM_SAMPLE, SAMPLE_GAPS
from demur.errors import DataError
from demur.images.decoding import suffix_for
from demur.review.decisions import CASE_ID, IN_FULL, REVIEWED, VERDICT
from demur.review.files import content_of
from demur.review.tables import AnyRow, decisions, files, images, models
from demur.spreadsheet import ENCODING, write_csv
from demur.storage import atomic_write

MAX_GAPS = 0.1


@dataclass(frozen=True)
class Selection:
    model: str
    since: datetime | None = None
    source: str | None = None
    frame: int = 0


@dataclass(frozen=True)
class Exported:
    images: int
    random: int  # of them, those that may certify
    gaps: int  # drawn at random, but passed over by the reviewers or answered with "cannot tell"


def export(connection: Connection, selection: Selection, folder: Path) -> Exported:
    """`connection` must read one snapshot, or an erasure could take an image away midway."""
    rows = _candidates(connection, selection)
    labelled = [row for row in rows if row.verdict is not None and row.stored is not None]
    if not labelled:
        raise DataError(
            f"{selection.model} has no reviewed image that fits. Images are deleted after their retention time."
        )

    # What has not been reached yet leaves the sample fair. What was passed over may be just the hard images.
    drawn = [row for row in labelled if row.audited]
    first, last = (drawn[0].number, drawn[-1].number) if drawn else (0, 0)
    gaps = sum(_is_gap(row, first, last) for row in rows)
    is_fair = gaps <= MAX_GAPS * (gaps + len(drawn))

    entries = [
        _write_image(connection, row, folder) | {RANDOM_SAMPLE: row.audited and is_fair, SAMPLE_GAPS: gaps}
        for row in labelled
    ]
    has_cases = any(row.case_id for row in labelled)
    table = StringIO()
    write_csv(table, [column for column in entries[0] if has_cases or column != "group"], entries)
    with atomic_write(folder / EXPORT_NAME) as file:
        file.write(table.getvalue().encode(ENCODING))
    return Exported(len(labelled), len(drawn) if is_fair else 0, gaps)


def _candidates(connection: Connection, selection: Selection) -> Sequence[AnyRow]:
    """One decision for each image: the first that was drawn, or else the first."""
    known = sorted(set(connection.scalars(select(models.c.name))))
    if selection.model not in known:
        raise DataError(f"The database has no model {selection.model!r}. It has {known}.")
    columns = [decisions.c[name] for name in ("number", "id", "time", "source", "image", "audited")]
    query = select(*columns, CASE_ID, REVIEWED, VERDICT, files.c.image.label("stored"))
    query = query.select_from(IN_FULL.outerjoin(files, files.c.image == images.c.number)).where(
        decisions.c.model == selection.model,
        images.c.frame == selection.frame,
        or_(decisions.c.audited, REVIEWED),
    )
    if selection.since:
        query = query.where(decisions.c.time >= selection.since.timestamp())
    if selection.source:
        query = query.where(decisions.c.source == selection.source)
    by_image: dict[int, AnyRow] = {}
    for row in connection.execute(query.order_by(decisions.c.number)):
        earlier = by_image.get(row.image)
        if earlier is None or (row.audited and not earlier.audited):
            by_image[row.image] = row
    return sorted(by_image.values(), key=lambda row: row.number)


def _write_image(connection: Connection, row: AnyRow, folder: Path) -> dict[str, Any]:
    content = content_of(connection, row.image)
    path = f"images/{row.id}{suffix_for(content)}"
    with atomic_write(folder / path) as file:
        file.write(content)
    time = datetime.fromtimestamp(row.time, UTC).isoformat(timespec="seconds")
    return {"path": path, "label": row.verdict, "group": row.case_id, "source": row.source, "time": time}


def _is_gap(row: AnyRow, first: int, last: int) -> bool:
    """`first` and `last` number the drawn images that are exported."""
    is_from_before = row.stored is None and row.number < first  # deleted by age, like all of its time
    was_reached = row.reviewed or row.number < last
    return bool(row.audited and row.verdict is None and was_reached and not is_from_before)
