"""Files that came by DICOM or from the inbox: which are on record, and which of their cases have gone quiet."""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from demur.decision import Arrival, Upload
from demur.review import direct
from demur.review.identity import IMAGE_BUCKET_DIGITS, Image
from demur.review.tables import AnyRow, arrivals, cases, filling_cases, images, outbox

EXPIRED_AT_ONCE = 200
SAME_BUCKET = "SELECT content, decision FROM arrivals WHERE bucket = :bucket AND model = :model ORDER BY number"
KEEP_OPEN = """
    INSERT INTO filling_cases ("case", model, time) VALUES (:case, :model, :time)
    ON CONFLICT ("case", model) DO UPDATE SET time = :time"""


class Copy(NamedTuple):
    arrival: Arrival
    is_decided: bool


class Expired(NamedTuple):
    arrivals: int
    undelivered: int  # their results that still waited


def add(
    connection: Connection, upload: Upload, image: Image, model: str, *, decision: int | None, reason: str | None = None
) -> int:
    """With its decision, or the reason why it can have none. Returns its number."""
    arrival = upload.arrival
    assert arrival is not None
    row = {
        "time": time.time(),
        "image": image.number,
        "decision": decision,
        "reason": reason,
        "source": upload.source,
        "model": model,
        "reports": arrival.reports,
        "from_the_inbox": arrival.file is not None,
        "bucket": arrival.key[:IMAGE_BUCKET_DIGITS],
        "content": json.dumps(vars(arrival)).encode(),
    }
    keep_open(connection, image, model)
    return direct.insert_numbered(connection, "arrivals", row)


def content_of(stored: bytes) -> Arrival:
    return Arrival(**json.loads(stored))


def copies(connection: Connection, arrival: Arrival, model: str) -> list[Copy]:
    """The times that it has come to this model before."""
    rows = direct.every_row(connection, SAME_BUCKET, bucket=arrival.key[:IMAGE_BUCKET_DIGITS], model=model)
    earlier = [Copy(content_of(content), decision is not None) for content, decision in rows]
    return [copy for copy in earlier if arrival.is_a_copy_of(copy.arrival)]


def decided_copy(connection: Connection, arrival: Arrival, model: str) -> Arrival | None:
    return next((copy.arrival for copy in copies(connection, arrival, model) if copy.is_decided), None)


def in_case(connection: Connection, case: int, model: str) -> Sequence[AnyRow]:
    """Oldest first."""
    query = select(arrivals).join(images).where(images.c.case == case, arrivals.c.model == model)
    return connection.execute(query.order_by(arrivals.c.number)).all()


def keep_open(connection: Connection, image: Image, model: str) -> None:
    """The quiet time of its case starts again."""
    if image.case is not None:
        direct.run(connection, KEEP_OPEN, case=image.case, model=model, time=time.time())


def quiet_cases(connection: Connection, seconds: float) -> Sequence[AnyRow]:
    """Those that have had no file for so long. A time far ahead was taken while the clock was wrong."""
    now = time.time()
    is_quiet = ~filling_cases.c.time.between(now - seconds, now + seconds)
    query = select(filling_cases, cases.c.name).join(cases).where(is_quiet)
    return connection.execute(query.order_by(filling_cases.c.time)).all()


def stop_filling(connection: Connection, quiet: AnyRow) -> bool:
    """False if a file has come since, or another replica was first."""
    unchanged = filling_cases.delete().filter_by(case=quiet.case, model=quiet.model, time=quiet.time)
    return connection.execute(unchanged).rowcount > 0


def oldest_time(connection: Connection) -> float | None:
    oldest: float | None = connection.scalar(select(func.min(arrivals.c.time)))
    return oldest


def expire(connection: Connection, before: float) -> Expired:
    """Delete some of those that are past their time, with the results that cannot be written without them."""
    oldest = select(arrivals.c.number).where(arrivals.c.time < before).order_by(arrivals.c.time)
    numbers = connection.scalars(oldest.limit(EXPIRED_AT_ONCE)).all()
    dues = connection.scalars(outbox.delete().where(outbox.c.arrival.in_(numbers)).returning(outbox.c.due)).all()
    connection.execute(arrivals.delete().where(arrivals.c.number.in_(numbers)))
    return Expired(len(numbers), undelivered=sum(due is not None for due in dues))
