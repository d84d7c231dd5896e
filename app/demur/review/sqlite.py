"""SQLite: one file with its write-ahead log. Every commit is on disk, and in the file that the operator sees."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, QueuePool, Table, create_engine

from demur.errors import DatabaseError
from demur.review.database import WAIT_SECONDS, Database
from demur.review.sqlite_file import STAMPS, SqliteFile

LOG_BYTES = 8 * 2**20  # beyond which the log is written into the file
PRAGMAS = (
    "synchronous = FULL",  # a commit survives a power cut
    "secure_delete = ON",  # what is deleted is overwritten
    "foreign_keys = ON",
    "temp_store = MEMORY",  # no patient data in a temporary file
    "wal_autocheckpoint = 0",  # only `_checkpoint` writes into the file, once it has seen that it is still ours
    f"journal_size_limit = {LOG_BYTES}",
)
# In milliseconds, and in KiB.
FOR_USUAL_WORK = f"PRAGMA busy_timeout = {1000 * WAIT_SECONDS}; PRAGMA cache_size = -2000"
FOR_UNHURRIED_WORK = f"PRAGMA busy_timeout = {1000 * 86_400}; PRAGMA cache_size = -24000"
SCRUB_SECONDS = 0.05  # nothing is written while it waits for readers


class SQLite(Database):
    is_for_replicas = False

    def __init__(self, path: Path, *, create: bool) -> None:
        self._file = SqliteFile(path, create=create)
        self._anchor: sqlite3.Connection | None = None  # keeps the log open, and reaches the file even once it is moved
        self._writer: Connection | None = None  # always the same, as any other would first have to refill its cache
        self._giving_up, self._has_given_up_the_log = threading.Lock(), False
        self._stamped_after: int | None = None  # so many changes by the writer
        self._next_checkpoint_bytes = LOG_BYTES
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True
        )
        super().__init__(str(path), engine, sqlite3.Error)

    def require_unicode(self) -> None:
        """SQLite knows no other text."""

    def prepare_to_serve(self) -> None:
        if self._file.is_a_backup():
            raise DatabaseError(f"{self.name} is a backup, and serving it would spoil it. Use `demur restore`.")
        with self.naming_errors():
            self._anchor = self._connect()
            _switch_to_a_log(self._anchor)
            if not _identity(self._anchor):
                self._draw_an_identity()
            self._anchor.execute(f"PRAGMA busy_timeout = {int(1000 * SCRUB_SECONDS)}")
            self._file.follow(_identity(self._anchor))
        self.holds_deleted_data = True  # the last server may have ended just after an erasure

    def scrub(self, seconds: float = 0) -> None:
        """The log holds what was deleted, and the file what was there before, until the log is emptied into it."""
        self.holds_deleted_data, deadline = True, time.monotonic() + seconds
        while True:
            with self._turn(), self.naming_errors():
                is_empty = self._checkpoint("TRUNCATE")
                self.holds_deleted_data = not is_empty
            if is_empty or time.monotonic() > deadline:
                return
            time.sleep(SCRUB_SECONDS)

    def is_in_use(self) -> bool:
        """Whoever has a file with a log open holds a lock on it. So ask this before any transaction."""
        with self.naming_errors():
            connection = sqlite3.connect(self._file.path, timeout=0, isolation_level=None)
            try:
                connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return True
            finally:
                connection.close()
        return False

    def load(self, connection: Connection, table: Table, names: list[str], rows: Iterator[Sequence[Any]]) -> None:
        columns = ", ".join(map(connection.dialect.identifier_preparer.quote, names))
        places = ", ".join("?" * len(names))
        _driver(connection).executemany(f"INSERT INTO {table.name} ({columns}) VALUES ({places})", rows)

    def close(self) -> None:
        with suppress(DatabaseError):
            self._require_the_same_file()
        if self._writer:
            self._writer.close()
        super().close()
        if self._anchor:
            self._anchor.close()
        self._file.close()

    @contextmanager
    def _reading(self, unhurried: bool) -> Iterator[Connection]:
        self._require_the_same_file()
        with self.engine.connect() as connection, _transaction(connection, "BEGIN", unhurried):
            yield connection

    @contextmanager
    def _writing(self, unhurried: bool) -> Iterator[Connection]:
        """The file is checked after the commit, which is what counts, and before it only if it was wrong last time."""
        if self._has_given_up_the_log:
            self._require_the_same_file()
        self._writer = self._writer or self.engine.connect()
        with _transaction(self._writer, "BEGIN IMMEDIATE", unhurried):
            yield self._writer
        self._require_the_same_file()
        self._keep_the_log_short()

    def _keep_the_log_short(self) -> None:
        """A long reader keeps it from being reused, so the next try waits until it has grown again."""
        size = self._file.log_bytes
        if size <= LOG_BYTES:
            self._next_checkpoint_bytes = LOG_BYTES
        elif size > self._next_checkpoint_bytes:
            self._next_checkpoint_bytes = size + LOG_BYTES
            with suppress(sqlite3.Error):  # the commit is safe in the log
                self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: str) -> bool:
        """Write the log into the file, and say whether all of it went."""
        self._require_the_same_file()
        with suppress(sqlite3.OperationalError):  # on a full disk, emptying the log matters more
            self._stamp()
        is_whole = self._write_the_log_into_the_file(mode)
        self._require_the_same_file()  # which takes note of the stamp
        return is_whole

    def _stamp(self) -> None:
        """So that the file can be told from every backup that was made before these changes."""
        assert self._anchor, "only a database that serves has one"
        changes = _driver(self._writer).total_changes if self._writer else 0
        if changes != self._stamped_after:
            with self._anchor:
                self._anchor.execute("BEGIN IMMEDIATE")
                [stamp] = self._anchor.execute("PRAGMA user_version").fetchone()
                self._anchor.execute(f"PRAGMA user_version = {(stamp + 1) % STAMPS}")
            self._stamped_after = changes

    def _connect(self) -> sqlite3.Connection:
        self._require_the_same_file()
        # With no isolation level the driver begins no transaction, so `_writing` can begin one that takes the lock.
        connection = sqlite3.connect(
            f"{self._file.path.as_uri()}?mode=rw", WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            for pragma in PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _draw_an_identity(self) -> None:
        with self.writing(unhurried=True) as connection:
            if not _identity(_driver(connection)):  # or another server has just done so
                _driver(connection).execute(f"PRAGMA application_id = {1 + secrets.randbelow(STAMPS - 1)}")

    def _require_the_same_file(self) -> None:
        """If it is not, this also gives up the log: see `sqlite_file`."""
        try:
            self._file.require_unchanged()
        except DatabaseError:
            with self._giving_up:  # once only, since the log may then be another server's
                self._has_given_up_the_log = self._has_given_up_the_log or self._give_up_the_log()
            raise
        self._has_given_up_the_log = False

    def _give_up_the_log(self) -> bool:
        with suppress(sqlite3.Error, OSError):
            if self._file.was_overwritten:
                self._file.set_the_log_aside()
                return True
            if self._file.is_moved:
                return self._write_the_log_into_the_file("TRUNCATE")
        return False

    def _write_the_log_into_the_file(self, mode: str) -> bool:
        assert self._anchor, "only a database that serves has one"
        is_busy, _, _ = self._anchor.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        return not is_busy


def _identity(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA application_id").fetchone()[0])


def _switch_to_a_log(connection: sqlite3.Connection) -> None:
    """Here SQLite does not wait for another server that is starting too."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(SCRUB_SECONDS)
        else:
            return


@contextmanager
def _transaction(connection: Connection, begin: str, unhurried: bool) -> Iterator[None]:
    driver = _driver(connection)
    if unhurried:
        driver.executescript(FOR_UNHURRIED_WORK)
    try:
        with connection.begin():
            driver.execute(begin)
            yield
    finally:
        if not connection.invalidated:  # as it is by Ctrl-C
            driver.rollback()  # a commit that fails can leave the transaction open
            if unhurried:
                driver.executescript(FOR_USUAL_WORK)


def _driver(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
