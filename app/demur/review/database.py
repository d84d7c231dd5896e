"""What the review database does on either engine: transactions, and errors that quote no row and no password."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from demur.errors import DatabaseError, first_line

WAIT_SECONDS = 8  # for a lock or an answer


class Database(ABC):
    """An `unhurried` transaction has no time limit, as a migration or a backup needs."""

    is_for_replicas: bool
    holds_deleted_data = False  # until `scrub` succeeds

    def __init__(self, name: str, engine: Engine, driver_error: type[Exception]) -> None:
        self.name, self.engine = name, engine
        # A server sets this, so that results are queued with whatever causes them. No other program changes those.
        self.around_each_write: Callable[[Connection], AbstractContextManager[object]] = nullcontext
        self._driver_error = driver_error
        self._one_writer = threading.Lock()  # the engines' own waiting is slow to notice its turn

    @contextmanager
    def reading(self, *, unhurried: bool = False) -> Iterator[Connection]:
        """One snapshot, whatever is written meanwhile."""
        with self.naming_errors(), self._reading(unhurried) as connection:
            yield connection

    @contextmanager
    def writing(self, *, unhurried: bool = False) -> Iterator[Connection]:
        """One transaction, beside which no replica writes. Once this returns, it is on disk."""
        with (
            self._turn(),
            self.naming_errors(),
            self._writing(unhurried) as connection,
            self.around_each_write(connection),
        ):
            yield connection

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self._driver_error) as error:
            # Only the driver's first line: those after it can quote a row.
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            raise self._unusable(first_line(cause)) from None

    @abstractmethod
    def require_unicode(self) -> None:
        """Raise unless it can hold any text."""

    @abstractmethod
    def prepare_to_serve(self) -> None:
        """Called once it is known to be empty or Demur's."""

    @abstractmethod
    def scrub(self, seconds: float = 0) -> None:
        """Remove from the engine's files what has been deleted, waiting that long for any reader in the way."""

    @abstractmethod
    def is_in_use(self) -> bool:
        """By any other program."""

    @abstractmethod
    def load(self, connection: Connection, table: Table, names: list[str], rows: Iterator[Sequence[Any]]) -> None:
        """Insert any number of rows, with the numbers that they have."""

    def close(self) -> None:
        self.engine.dispose()

    @abstractmethod
    @contextmanager
    def _reading(self, unhurried: bool) -> Iterator[Connection]: ...

    @abstractmethod
    @contextmanager
    def _writing(self, unhurried: bool) -> Iterator[Connection]: ...

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._one_writer.acquire(timeout=WAIT_SECONDS):
            raise self._unusable(f"another write has held it for {WAIT_SECONDS} s")
        try:
            yield
        finally:
            self._one_writer.release()

    def _unusable(self, cause: str) -> DatabaseError:
        return DatabaseError(f"The review database {self.name} cannot be used: {cause}")
