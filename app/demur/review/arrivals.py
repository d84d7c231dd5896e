"""Files that came by DICOM or from the inbox: which are on record, and which of their cases have gone quiet."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from demur.decision import Arrival, Upload
from demur.review import direct
from demur.review.identity import Image, bucket_of
from demur.review.tables import AnyRow, arrivals, cases, filling_cases, images, outbox

EXPIRED_AT_ONCE = 200
SAME_BUCKET = "SELECT number, content, decision FROM arrivals WHERE bucket = :bucket AND model = :model ORDER BY number"
SAME_FILE_BUCKET = "SELECT content FROM arrivals WHERE file_bucket = :bucket AND decision IS NOT NULL"
KEEP_OPEN = """
    INSERT INTO filling_cases ("case", model, time) VALUES (:case, :model, :time)
    ON CONFLICT ("case", model) DO UPDATE SET time = :time"""


class Copy(NamedTuple):
    number: int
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
        "report_per": arrival.report_per,
        "file_bucket": arrival.file and _bucket_of_a_name(arrival.file),
        "bucket": bucket_of(arrival.key),
        "content": json.dumps(vars(arrival)).encode(),
    }
    keep_open(connection, image, model)
    return direct.insert_numbered(connection, "arrivals", row)


def content_of(stored: bytes) -> Arrival:
    return Arrival(**json.loads(stored))


def copies(connection: Connection, arrival: Arrival, model: str) -> list[Copy]:
    """The times that it has come to this model before."""
    rows = direct.every_row(connection, SAME_BUCKET, bucket=bucket_of(arrival.key), model=model)
    earlier = [Copy(number, content_of(content), decision is not None) for number, content, decision in rows]
    return [copy for copy in earlier if arrival.is_a_copy_of(copy.arrival)]


def decided_copy(connection: Connection, arrival: Arrival, model: str) -> Copy | None:
    return next((copy for copy in copies(connection, arrival, model) if copy.is_decided), None)


def in_case(connection: Connection, case: int, model: str) -> Sequence[AnyRow]:
    """Oldest first."""
    query = select(arrivals).join(images).where(images.c.case == case, arrivals.c.model == model)
    return connection.execute(query.order_by(arrivals.c.number)).all()


def are_of_several_patients(connection: Connection, case: int, model: str) -> bool:
    patients = {content_of(row.content).patient for row in in_case(connection, case, model)}
    return len(patients - {""}) > 1


def has_the_name(connection: Connection, file: str) -> bool:
    """Whether a decided file from the inbox was given it, so that further results may come under it."""
    rows = direct.every_row(connection, SAME_FILE_BUCKET, bucket=_bucket_of_a_name(file))
    return any(content_of(content).file == file for [content] in rows)


def _bucket_of_a_name(file: str) -> str:
    return bucket_of(hashlib.sha256(os.fsencode(file)).hexdigest())


def keep_open(connection: Connection, image: Image, model: str) -> None:
    """The quiet time of its case starts again."""
    if image.case is not None:
        direct.run(connection, KEEP_OPEN, case=image.case, model=model, time=time.time())


def quiet_cases(connection: Connection, seconds: float) -> Sequence[AnyRow]:
    """Those that have had no file for so long. A time far ahead was taken while the clock was wrong."""
    now = time.time()
    is_recent = filling_cases.c.time.between(now - seconds, now + seconds)
    its_files = select(arrivals.c.number).join(images).where(images.c.case == filling_cases.c.case)
    from_the_inbox = its_files.where(arrivals.c.file_bucket.is_not(None)).exists().label("from_the_inbox")
    query = select(filling_cases, cases.c.name, from_the_inbox).join_from(filling_cases, cases).where(~is_recent)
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
