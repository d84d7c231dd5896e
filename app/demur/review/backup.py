"""Back up a review database, and restore one. Either engine may be at either end, and the format stays as it is.

A backup is a SQLite database with the same tables, followed by a seal: a mark and the SHA-256 of all before it.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from sqlalchemy import Connection, LargeBinary, MetaData, Table, func, select

from demur.errors import DatabaseError
from demur.review.database import Database
from demur.review.location import locate
from demur.review.opening import connect, migrate, open_database, require_revision, revision_of
from demur.review.sqlite_file import SEAL_BYTES, SEAL_MARK, STRAY_LOG
from demur.review.tables import REVISION, VERSION_TABLE

CHUNK_BYTES = 2**20
ROWS_AT_ONCE, FILES_AT_ONCE = 2000, 4
RECORDS = ("decisions", "events")  # a database that has none of these is empty


class Copied(NamedTuple):
    decisions: int
    revision: str


def back_up(location: str, file: Path) -> Copied:
    """One snapshot, so a server may run on. The file appears only once it is whole and checked."""
    _require_a_new_name(file)
    with closing(connect(location, for_writing=False)) as source:
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f"{file.name}.unfinished-", dir=file.parent) as folder:
            draft = Path(folder, file.name)
            try:
                copied = _copy_to_a_file(source, draft)
            except DatabaseError as error:
                cause = str(error).replace(f"The review database {draft} cannot be used", "Its copy failed")
                raise DatabaseError(f"No backup of {source.name} was made. {cause}") from None
            _check_pages(draft)
            _seal(draft)
            _require_seal(draft)
            _require_a_new_name(file)  # another backup may have taken it meanwhile
            draft.rename(file)
    _sync(file.parent)
    return copied


def restore(file: Path, location: str) -> Copied:
    """In one transaction. If it fails, nothing has changed."""
    place = locate(location)
    if not file.is_file():
        raise DatabaseError(f"There is no file {file}. Give the backup first, and then the database.")
    _require_seal(file)
    with ExitStack() as on_failure:
        if isinstance(place, Path) and not place.exists():
            if (log := Path(f"{place}-wal")).exists():  # even if empty, as a server may still have it open
                raise DatabaseError(f"{log} {STRAY_LOG} Stop any server first.")
            on_failure.callback(place.unlink, missing_ok=True)
        with (
            closing(connect(file, for_writing=False)) as source,
            closing(connect(location, for_writing=True)) as target,
        ):
            if target.is_in_use():
                raise DatabaseError(f"{target.name} is in use, and is left as it is. Stop what uses it first.")
            target.require_unicode()
            with target.writing(unhurried=True) as connection:
                _drop_empty_tables(target, connection)
                copied = _copy(source, target, connection)
        on_failure.pop_all()
    return copied


@contextmanager
def in_todays_format(location: str, scratch: Path) -> Iterator[Connection]:
    """A snapshot to read. An older database stays as it is for its server: a copy is migrated, under `scratch`."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(connect(location, for_writing=False)))
        with database.reading() as connection:
            revision = require_revision(database, connection)
        if revision != REVISION:
            copy = Path(stack.enter_context(TemporaryDirectory(dir=scratch)), "copy.db")
            _copy_to_a_file(database, copy)
            database = stack.enter_context(closing(open_database(copy)))
        yield stack.enter_context(database.reading(unhurried=True))


def _copy_to_a_file(source: Database, file: Path) -> Copied:
    with closing(connect(file, for_writing=True)) as target, target.writing(unhurried=True) as connection:
        return _copy(source, target, connection)


def _copy(source: Database, target: Database, writer: Connection) -> Copied:
    """The target checks each key and reference as the rows come in."""
    with source.reading(unhurried=True) as reader:
        revision = require_revision(source, reader)
        with target.naming_errors():
            migrate(writer, revision)
            tables = [table for table in _tables(writer) if table.name != VERSION_TABLE]
        for table in tables:
            names = [column.name for column in table.columns if column.name != "padding"]
            expected = _count(reader, table)
            with target.naming_errors():
                writer.execute(table.delete())  # what a new database starts with
                target.load(writer, table, names, _rows(source, reader, table, names))
                if _count(writer, table) != expected:
                    raise DatabaseError(f"{source.name} is damaged: its {table.name} cannot all be read.")
        decisions = _count(reader, next(table for table in tables if table.name == "decisions"))
    return Copied(decisions, revision)


def _rows(source: Database, reader: Connection, table: Table, names: list[str]) -> Iterator[tuple[object, ...]]:
    """In the order of their keys, since some tables must only grow at their end."""
    holds_files = any(isinstance(column.type.as_generic(), LargeBinary) for column in table.columns)
    query = select(*(table.c[name] for name in names)).order_by(*table.primary_key)
    with source.naming_errors():
        for row in reader.execute(query.execution_options(yield_per=FILES_AT_ONCE if holds_files else ROWS_AT_ONCE)):
            yield tuple(row)


def _tables(connection: Connection) -> list[Table]:
    """Each after those that it refers to."""
    found = MetaData()
    found.reflect(connection)
    return found.sorted_tables


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def _drop_empty_tables(target: Database, connection: Connection) -> None:
    """A server that was started once has left its tables there."""
    if revision_of(target, connection):
        tables = _tables(connection)
        if any(_count(connection, table) for table in tables if table.name in RECORDS):
            raise DatabaseError(f"{target.name} is not empty, and is left as it is. Restore into a new database.")
        for table in reversed(tables):
            table.drop(connection)


def _require_a_new_name(file: Path) -> None:
    if file.exists():
        raise DatabaseError(f"{file} exists, and is left as it is. Choose another --out.")
    if file.name.endswith(("-wal", "-shm", "-journal")):
        raise DatabaseError(f"SQLite would take {file} for a file of its own, and delete it. Choose another --out.")


def _check_pages(file: Path) -> None:
    with closing(connect(file, for_writing=False)) as written, written.reading(unhurried=True) as connection:
        if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
            raise DatabaseError(f"The backup reads back damaged. Check the disk of {file.parent}.")


def _seal(file: Path) -> None:
    with file.open("r+b") as stream:
        stream.write(_seal_for(stream, file.stat().st_size))
    _sync(file)


def _require_seal(file: Path) -> None:
    with file.open("rb") as stream:
        if _seal_for(stream, file.stat().st_size - SEAL_BYTES) != stream.read():
            raise DatabaseError(f"{file} is damaged, or was not made by `demur backup`. Nothing has changed.")


def _seal_for(stream: BinaryIO, size: int) -> bytes:
    """For its first `size` bytes, which this reads."""
    digest = hashlib.sha256()
    for start in range(0, size, CHUNK_BYTES):
        digest.update(stream.read(min(CHUNK_BYTES, size - start)))
    return SEAL_MARK + digest.hexdigest().encode()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
