"""Move the rows of format 1 into the tables of format 2. Like the migration that calls it, this never changes.

Each decision gets an image of its own, with the same number. So an image that waited twice still does, and each
decision keeps its own history. All goes in batches, so that memory does not grow with the database.
"""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, text

log = logging.getLogger(__name__)

OLD_TABLES = ("usage", "queue", "verdicts", "images", "decisions", "models")  # each before those that it refers to
AT_ONCE = 2000
CACHE_KIB = 128_000  # holds the indexes of a million decisions, which are written in no order
CASE_BUCKET_DIGITS, IMAGE_BUCKET_DIGITS = 4, 5
# PostgreSQL knows nothing yet of the new tables. With these, it would read them whole for each batch.
WHOLE_TABLE_PLANS = ("enable_seqscan", "enable_mergejoin", "enable_hashjoin", "jit")
IN_BATCH = "BETWEEN :first AND :last"

Batch = dict[str, int]
Case = tuple[str, bool]  # its name, and whether it is erased
AnyRow = Row[*tuple[Any, ...]]

# An erased case has a stand-in for its id.
ADD_CASE = """
    INSERT INTO cases (time, name, bucket, erased) SELECT :time, :name, :bucket, :erased
    WHERE NOT EXISTS (SELECT 1 FROM cases WHERE bucket = :bucket AND name = :name AND erased = :erased)"""
ADD_IMAGE = """
    INSERT INTO images (number, "case", sha256, bucket, frame, copy_of) VALUES (
        :number, :case, :sha256, :bucket, :frame,
        (SELECT coalesce(copy_of, number) FROM images
         WHERE bucket = :bucket AND sha256 = :sha256 AND frame = :frame LIMIT 1))"""
ADD_SOURCES = f"""
    INSERT INTO sources (name, time) SELECT source, min(time) FROM old_decisions WHERE number {IN_BATCH}
    GROUP BY source ON CONFLICT DO NOTHING"""
ADD_DECISIONS = f"""
    INSERT INTO decisions (number, id, time, image, question, source, model, version, shadow, label,
                           abstained, confident, certified, audited, prediction)
    SELECT number, id, time, number, (SELECT question FROM models WHERE name = old.model AND version = old.version),
           source, model, version, false, label, abstained, confident, certified, audited, prediction
    FROM old_decisions old WHERE number {IN_BATCH} ORDER BY number"""
ADD_QUEUE = f"""
    INSERT INTO queue (decision, image, question, model, holder, held_until)
    SELECT decision, image, question, old.model, holder, held_until
    FROM old_queue old JOIN decisions ON number = decision WHERE decision {IN_BATCH}"""
ADD_FILES = f"""
    INSERT INTO files (image, time, size, needed)
    SELECT decision, time, size, EXISTS (SELECT 1 FROM old_queue WHERE decision = old.decision)
    FROM old_images old WHERE decision {IN_BATCH}"""
# They are numbered anew, since this table must only grow at its end. Each decision's keep their order.
# One was blind if the image waited, and its reader had not yet been shown the model's opinion after a verdict.
ADD_READINGS = f"""
    INSERT INTO readings (image, question, decision, time, reader, value, withdrawn, blind)
    SELECT image, question, decision, old.time, reviewer, old.label, withdrawn,
           NOT withdrawn
           AND (abstained OR audited)
           AND lag(withdrawn, 1, true) OVER (PARTITION BY decision ORDER BY old.number)
           AND row_number() OVER (PARTITION BY decision, reviewer ORDER BY old.number) = 1
    FROM old_verdicts old JOIN decisions ON decisions.number = decision WHERE decision {IN_BATCH}
    ORDER BY old.number"""
ADD_VERDICTS = f"""
    INSERT INTO verdicts (image, question, value, reading)
    SELECT moved.image, moved.question, verdict,
           (SELECT max(number) FROM readings WHERE image = old.number GROUP BY image)
    FROM old_decisions old JOIN decisions moved ON moved.number = old.number
    WHERE old.number {IN_BATCH} AND reviewed"""
ADD_STATE = """
    INSERT INTO state (audit_key, stored_bytes, needed_bytes)
    SELECT :key, coalesce(sum(size), 0), coalesce(sum(CASE WHEN needed THEN size END), 0) FROM files"""

DRAWN = """
    SELECT decisions.number, model, version, coalesce(copy_of, images.number) AS original, bucket, images."case",
           verdicts.image IS NOT NULL AS reviewed, value
    FROM images JOIN decisions ON decisions.number = images.number LEFT JOIN verdicts ON verdicts.image = images.number
    WHERE audited AND certified"""
ADD_DRAW = """
    INSERT INTO draws (decision, audit, image, original, "case", image_place, case_place)
    VALUES (:decision, :audit, :decision, :original, :case, :image_place, :case_place)"""


def move_rows(connection: Connection) -> None:
    _move_models(connection)
    last = connection.scalar(text("SELECT coalesce(max(number), 0) FROM old_decisions"))
    if connection.dialect.name == "postgresql":
        for setting in WHOLE_TABLE_PLANS:
            connection.execute(text(f"SET LOCAL {setting} = off"))
    elif last:
        connection.execute(text(f"PRAGMA cache_size = -{CACHE_KIB}"))
    for batch in _batches(last, "Migrating the decisions"):
        _move_images(connection, batch)
        for statement in (ADD_SOURCES, ADD_DECISIONS, ADD_QUEUE, ADD_FILES, ADD_READINGS, ADD_VERDICTS):
            connection.execute(text(statement), batch)
        _move_contents(connection, batch)
        if connection.dialect.name == "sqlite":
            _delete_old_rows(connection, batch)
    connection.execute(text(ADD_STATE), {"key": secrets.token_hex()})

    if connection.dialect.name == "postgresql":
        for table in ("images", "decisions"):
            connection.execute(
                text(f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}")
            )
        connection.execute(text("ANALYZE cases, images, decisions, files, queue, readings, verdicts"))
    audits = _start_audits(connection, last)
    for batch in _batches(last, "Migrating the audit"):
        drawn = connection.execute(text(f"{DRAWN} AND images.number {IN_BATCH} ORDER BY images.number"), batch).all()
        for audit in audits:
            audit.enter([row for row in drawn if audit.covers(row)])


def _batches(last: int, doing: str) -> Iterator[Batch]:
    """Ranges of decision numbers. The progress goes to the log, since a container has no terminal."""
    tenths_shown = 0
    for first in range(1, last + 1, AT_ONCE):
        end = min(last, first + AT_ONCE - 1)
        yield {"first": first, "last": end}
        if (tenths := 10 * end // last) > tenths_shown:
            log.info("%s: %d%%", doing, 10 * tenths)
            tenths_shown = tenths


def _move_models(connection: Connection) -> None:
    questions: dict[str, int] = {}
    for model in connection.execute(text("SELECT * FROM old_models")).mappings().all():
        labels = json.dumps(sorted(json.loads(model["labels"])))
        if labels not in questions:
            add = text("INSERT INTO questions (task, labels) VALUES ('class', :labels) RETURNING number")
            questions[labels] = connection.scalar(add, {"labels": labels})
        add = text(
            "INSERT INTO models (name, version, question, labels, preprocessing, replaced) "
            "VALUES (:name, :version, :question, :labels, :preprocessing, false)"
        )
        connection.execute(add, {**model, "question": questions[labels]})


def _move_images(connection: Connection, batch: Batch) -> None:
    query = f"""
        SELECT number, time, image, frame, coalesce(case_id, erased_case), case_id IS NULL
        FROM old_decisions WHERE number {IN_BATCH} ORDER BY number"""
    rows = connection.execute(text(query), batch).all()
    first_times: dict[Case, float] = {}
    for _, time, _, _, name, is_erased in rows:
        if name is not None:
            first_times.setdefault((name, bool(is_erased)), time)
    case_numbers = _move_cases(connection, first_times)
    images = [
        {
            "number": number,
            "case": case_numbers.get((name, bool(is_erased))),
            "sha256": sha256,
            "bucket": sha256[:IMAGE_BUCKET_DIGITS],
            "frame": frame,
        }
        for number, _, sha256, frame, name, is_erased in rows
    ]
    _for_each(connection, ADD_IMAGE, images)


def _move_cases(connection: Connection, first_times: dict[Case, float]) -> dict[Case, int]:
    """Returns their numbers."""
    cases = [
        {"name": name, "erased": is_erased, "time": time, "bucket": _case_bucket(name)}
        for (name, is_erased), time in first_times.items()
    ]
    _for_each(connection, ADD_CASE, cases)
    query = "SELECT name, erased, number FROM cases WHERE bucket IN :buckets AND name IN :names"
    buckets, names = [case["bucket"] for case in cases], [case["name"] for case in cases]
    found = _where_in(connection, query, buckets=buckets, names=names)
    return {(name, bool(is_erased)): number for name, is_erased, number in found}


def _case_bucket(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:CASE_BUCKET_DIGITS]


def _move_contents(connection: Connection, batch: Batch) -> None:
    """One by one, since SQLite keeps in memory what a statement changes."""
    stored = connection.execute(text(f"SELECT decision FROM old_images WHERE decision {IN_BATCH}"), batch)
    numbers = [{"number": number} for number in stored.scalars()]
    copy = "INSERT INTO contents (image, content) SELECT decision, content FROM old_images WHERE decision = :number"
    _for_each(connection, copy, numbers)
    if connection.dialect.name == "sqlite":
        _for_each(connection, "DELETE FROM old_images WHERE decision = :number", numbers)


def _delete_old_rows(connection: Connection, batch: Batch) -> None:
    """For the same reason, and so that the new rows take their pages rather than double the file."""
    for table, column in (("old_queue", "decision"), ("old_verdicts", "decision"), ("old_decisions", "number")):
        connection.execute(text(f"DELETE FROM {table} WHERE {column} {IN_BATCH}"), batch)


class _Audit:
    """One version's audit, of the decisions after `since` and up to `until`."""

    def __init__(self, connection: Connection, model: str, version: str, since: int, until: int) -> None:
        self.connection, self.model, self.version, self.since, self.until = connection, model, version, since, until
        self.images = self.cases = 0
        start = "INSERT INTO audits (model, version, images, cases, changes) VALUES (:model, :version, 0, 0, 0)"
        self.number = connection.scalar(text(f"{start} RETURNING number"), {"model": model, "version": version})

    def covers(self, row: AnyRow) -> bool:
        return (row.model, row.version) == (self.model, self.version) and bool(self.since < row.number <= self.until)

    def enter(self, rows: list[AnyRow]) -> None:
        if not rows:
            return
        places = {row.original: row._asdict() for row in self._draws("original", [row.original for row in rows])}
        case_of = self._cases_that_count([row for row in rows if row.original not in places])
        case_places = {row.case: row.case_place for row in self._draws('"case"', list(case_of.values()))}
        for original, case in case_of.items():
            if case is None or case not in case_places:
                case_places[case] = self.cases
                self.cases += 1
            place = {"original": original, "case": case, "image_place": self.images, "case_place": case_places[case]}
            places[original] = place
            self.images += 1
        draws = [places[row.original] | {"decision": row.number, "audit": self.number} for row in rows]
        _for_each(self.connection, ADD_DRAW, draws)
        counts = {"images": self.images, "cases": self.cases, "number": self.number}
        self.connection.execute(
            text("UPDATE audits SET images = :images, cases = :cases WHERE number = :number"), counts
        )

    def _draws(self, column: str, values: list[Any]) -> Iterator[AnyRow]:
        """For each of the values in that column, what its earlier draws have in common."""
        query = f"""
            SELECT min(original) AS original, min("case") AS "case",
                   min(image_place) AS image_place, min(case_place) AS case_place
            FROM draws WHERE audit = {self.number} AND {column} IN :values GROUP BY draws.{column}"""
        return _where_in(self.connection, query, values=[value for value in values if value is not None])

    def _cases_that_count(self, rows: list[AnyRow]) -> dict[int, int | None]:
        """By original, in the order drawn. Of its copies, format 1 took the first that had a label."""
        counted: dict[int, AnyRow] = {}
        for row in rows:
            counted.setdefault(row.original, row)
        query = f"{DRAWN} AND bucket IN :buckets AND copy_of IN :originals"
        copies = _where_in(self.connection, query, buckets=[row.bucket for row in rows], originals=list(counted))
        for copy in sorted(copies, key=lambda copy: copy.number):  # asked to sort them, SQLite would read all images
            if self.covers(copy) and counted[copy.original].value is None and copy.reviewed:
                counted[copy.original] = copy
        return {original: row.case for original, row in counted.items()}


def _start_audits(connection: Connection, last: int) -> list[_Audit]:
    """One for each version, and a further one for each time that it was resumed."""
    resumed = text(
        "SELECT last_decision FROM events WHERE kind = 'resumed' AND model = :model AND version = :version "
        "ORDER BY last_decision"
    )
    audits = []
    for model, version in connection.execute(text("SELECT name, version FROM models")).all():
        restarts = connection.scalars(resumed, {"model": model, "version": version}).all()
        for since, until in zip([0, *restarts], [*restarts, last], strict=True):
            audits.append(_Audit(connection, model, version, since, until))
    return audits


def _for_each(connection: Connection, statement: str, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        connection.execute(text(statement), rows)


def _where_in(connection: Connection, query: str, **lists: Sequence[Any]) -> Iterator[AnyRow]:
    if all(lists.values()):
        statement = text(query).bindparams(*(bindparam(name, expanding=True) for name in lists))
        yield from connection.execute(statement, {name: list(set(values)) for name, values in lists.items()})
