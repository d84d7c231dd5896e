"""Open the review database, bring it up to date, and run transactions on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from demur.errors import DatabaseError, first_line
from demur.review.tables import REVISION, VERSION_TABLE

WAIT_SECONDS = 10
MIGRATION_LOCK = 0x64656D7572
SQLITE_HEADER = b"SQLite format 3\0"
POSTGRESQL = {
    "connect_timeout": 5,
    "tcp_user_timeout": 1000 * WAIT_SECONDS,
    "options": f"-c statement_timeout={WAIT_SECONDS}s -c idle_in_transaction_session_timeout=60s",
}
SQLITE = (
    "PRAGMA synchronous = FULL",  # a commit survives a power cut
    "PRAGMA secure_delete = ON",  # what is erased is overwritten
    "PRAGMA foreign_keys = ON",
    "PRAGMA temp_store = MEMORY",
)


class Database:
    """`location` is a file, for SQLite, or a PostgreSQL URL."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        self.is_sqlite = "://" not in location or location.startswith("sqlite:///")
        self._one_writer = threading.Lock()  # SQLite's own waiting polls, and is slow to notice its turn
        if self.is_sqlite:
            self.name = location.removeprefix("sqlite:///")
            self.engine = _sqlite(Path(self.name), create)
        else:
            self.engine = _postgresql(location)
            self.name = self.engine.url.set(query={}).render_as_string(hide_password=True)
        try:
            self._bring_up_to_date(create)
        except DatabaseError:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction. Once this returns, it is on disk."""
        with self._one_writer if self.is_sqlite else nullcontext(), self._errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """SQLite's log still holds what was deleted, until it is emptied."""
        if self.is_sqlite:
            with self._one_writer, self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            # Only the driver's first line: those after it can quote a row.
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            raise DatabaseError(f"The review database {self.name} cannot be used: {first_line(cause)}") from None

    def _bring_up_to_date(self, create: bool) -> None:
        with self.reading() as connection:
            revision = self._revision(connection)
        if revision is None and not create:
            raise DatabaseError(f"{self.name} holds no decisions. `demur serve --database` makes a review database.")
        if revision != REVISION:
            with self.writing() as connection:
                if not self.is_sqlite:  # replicas may start together
                    connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": MIGRATION_LOCK})
                _migrate(connection)
        if self.is_sqlite and create:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def _revision(self, connection: Connection) -> str | None:
        """None for an empty database."""
        tables = inspect(connection).get_table_names()
        if not tables:
            return None
        if VERSION_TABLE not in tables:
            raise DatabaseError(f"{self.name} holds another program's tables, and is left as it is. Give a new one.")
        revision = str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
        if not revision.isdecimal() or int(revision) > int(REVISION):
            raise DatabaseError(
                f"{self.name} has format {revision}, from a newer Demur, and is left as it is. "
                f"This one reads format {REVISION}. Upgrade Demur."
            )
        return revision


def _sqlite(path: Path, create: bool) -> Engine:
    try:
        if create and not path.exists():
            path.touch(mode=0o600)  # it holds patient data
        with path.open("rb") as file:
            header = file.read(len(SQLITE_HEADER))
    except OSError as error:
        raise DatabaseError(f"Cannot open the review database {path}: {error.strerror}.") from None
    if header not in (b"", SQLITE_HEADER):
        raise DatabaseError(f"{path} is not a review database, and is left as it is. Give a new file.")

    # With no isolation level the driver begins no transaction, so `writing` can begin one that takes the lock.
    arguments = {"timeout": WAIT_SECONDS, "isolation_level": None}
    engine = create_engine(
        URL.create("sqlite", database=str(path.resolve())), hide_parameters=True, connect_args=arguments
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in SQLITE:
            connection.execute(pragma)

    return engine


def _postgresql(location: str) -> Engine:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise DatabaseError("The database must be a file, or a URL such as postgresql://USER:PASSWORD@HOST/NAME.")
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        pool_pre_ping=True,
        pool_timeout=WAIT_SECONDS,
        connect_args={name: value for name, value in POSTGRESQL.items() if name not in url.query},
    )


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # not at the top: most starts have nothing to migrate

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "demur.review:migrations")
    command.upgrade(settings, REVISION)
