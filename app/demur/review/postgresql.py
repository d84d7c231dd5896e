"""PostgreSQL, also behind PgBouncer and through a failover. So no session keeps state, and waits have limits."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import Connection, Table, create_engine, func, select, text

from demur.errors import DatabaseError
from demur.review.database import WAIT_SECONDS, Database

WRITERS_LOCK = 0x64656D7572  # "demur"
QUIET_SECONDS = 3  # a server looks at its database every second
# As (the value, the variable by which libpq lets an operator choose another).
DEFAULTS = {"connect_timeout": ("4", "PGCONNECT_TIMEOUT"), "application_name": ("demur", "PGAPPNAME")}
FOR_WRITING = {"target_session_attrs": ("read-write", "PGTARGETSESSIONATTRS")}
ENCODINGS = ("UTF8", "SQL_ASCII")  # the second stores UTF-8 as it comes
OTHERS_AT_WORK = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND usename IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend' "
    "AND (state IS DISTINCT FROM 'idle' OR query_start > :since)"
)

Result = TypeVar("Result")


class PostgreSQL(Database):
    """One that is not `for_writing` may be a standby."""

    is_for_replicas = True

    def __init__(self, settings: dict[str, str], *, for_writing: bool) -> None:
        wanted = DEFAULTS | FOR_WRITING if for_writing else DEFAULTS
        defaults = {name: value for name, (value, variable) in wanted.items() if variable not in os.environ}
        connect = partial(
            _Connection.connect,
            psycopg.conninfo.make_conninfo("", **defaults | settings | {"client_encoding": "UTF8"}),
            prepare_threshold=None,  # PgBouncer gives each transaction another session
        )
        engine = create_engine(
            "postgresql+psycopg://",
            creator=connect,
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=WAIT_SECONDS,
        )
        super().__init__(_name(settings), engine, psycopg.Error)

    def require_unicode(self) -> None:
        with self.reading() as connection:
            encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding not in ENCODINGS:
            raise DatabaseError(
                f"{self.name} is in {encoding}, which cannot hold every case id. Make one with ENCODING 'UTF8', "
                "and move any decisions there with `demur backup` and `demur restore`."
            )

    def prepare_to_serve(self) -> None:
        self.require_unicode()

    def scrub(self, seconds: float = 0) -> None:
        """PostgreSQL recycles dead rows and its log in its own time."""

    def is_in_use(self) -> bool:
        """A pooler keeps idle sessions open long after their clients have gone, so those do not count."""
        with self.reading() as connection:
            now = connection.scalar(select(func.clock_timestamp()))
            if not connection.scalar(OTHERS_AT_WORK, {"since": "-infinity"}):
                return False
            time.sleep(QUIET_SECONDS)
            connection.execute(select(func.pg_stat_clear_snapshot()))
            return bool(connection.scalar(OTHERS_AT_WORK, {"since": now}))

    def load(self, connection: Connection, table: Table, names: list[str], rows: Iterator[Sequence[Any]]) -> None:
        columns = ", ".join(map(connection.dialect.identifier_preparer.quote, names))
        with _driver(connection).cursor().copy(f"COPY {table.name} ({columns}) FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)
        if "number" in names:
            counter = func.pg_get_serial_sequence(table.name, "number")
            connection.execute(select(func.setval(counter, func.max(table.c.number))))
        connection.exec_driver_sql(f"ANALYZE {table.name}")

    @contextmanager
    def _reading(self, unhurried: bool) -> Iterator[Connection]:
        with self._transaction("ISOLATION LEVEL REPEATABLE READ, READ ONLY", unhurried) as connection:
            yield connection

    @contextmanager
    def _writing(self, unhurried: bool) -> Iterator[Connection]:
        with self._transaction("ISOLATION LEVEL READ COMMITTED", unhurried) as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITERS_LOCK})")
            yield connection

    @contextmanager
    def _transaction(self, mode: str, unhurried: bool) -> Iterator[Connection]:
        limit = 0 if unhurried else 1000 * (WAIT_SECONDS - 1)  # PostgreSQL's own error comes first, and says more
        try:
            with self.engine.connect() as connection, _driver(connection).waiting(unhurried), connection.begin():
                connection.exec_driver_sql(
                    f"SET TRANSACTION {mode}; SET LOCAL statement_timeout = {limit}; SET LOCAL lock_timeout = {limit};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {limit}"  # or a frozen replica would block all
                )
                yield connection
        except Exception as error:
            if isinstance(getattr(error, "orig", error), psycopg.errors.ReadOnlySqlTransaction):
                self.engine.dispose()  # it is a standby now, and new connections will look for the primary
            raise


class _Connection(psycopg.Connection[Any]):
    """A frozen server keeps its socket open and enforces no timeout, so the client must give up by itself."""

    is_unhurried = False

    @contextmanager
    def waiting(self, unhurried: bool) -> Iterator[None]:
        self.is_unhurried = unhurried
        try:
            yield
        finally:
            self.is_unhurried = False

    def wait(self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        try:
            return super().wait(gen, interval, timeout if self.is_unhurried else timeout or WAIT_SECONDS)
        except psycopg.OperationalError:
            if self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.close()
            raise psycopg.OperationalError(f"it has not answered for {WAIT_SECONDS} s") from None


def _driver(connection: Connection) -> _Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Connection)
    return driver


def _name(settings: dict[str, str]) -> str:
    shown = [f"{name}={settings[name]}" for name in ("service", "host", "port", "dbname") if name in settings]
    return f"PostgreSQL ({' '.join(shown)})" if shown else "PostgreSQL"
