"""Open the review database, and bring it up to date."""

import logging
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from demur.errors import DatabaseError
from demur.review.database import Database
from demur.review.location import locate
from demur.review.sqlite import SQLite
from demur.review.tables import REVISION, VERSION_TABLE

log = logging.getLogger(__name__)


def connect(location: str | Path, *, for_writing: bool) -> Database:
    """As it is, in any format. For writing, a file that is missing is made."""
    place = location if isinstance(location, Path) else locate(location)
    if isinstance(place, Path):
        return SQLite(place, create=for_writing)
    from demur.review.postgresql import PostgreSQL  # not at the top: SQLite starts sooner without its driver

    return PostgreSQL(place, for_writing=for_writing)


def open_database(location: str | Path) -> Database:
    """Ready to serve, in today's format."""
    database = connect(location, for_writing=True)
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        with database.reading(unhurried=True) as connection:
            revision = revision_of(database, connection)
        database.prepare_to_serve()
        if revision != REVISION:
            _bring_up_to_date(database, revision)
        on_failure.pop_all()
    return database


def revision_of(database: Database, connection: Connection) -> str | None:
    """Its format, or None if it has no tables."""
    tables = inspect(connection).get_table_names()
    if not tables:
        return None
    if VERSION_TABLE not in tables:
        raise DatabaseError(f"{database.name} holds another program's tables, and is left as it is. Give a new one.")
    revision = str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
    if not revision.isdecimal() or int(revision) > int(REVISION):
        raise DatabaseError(
            f"{database.name} has format {revision}, from a newer Demur, and is left as it is. "
            f"This one reads format {REVISION}. Upgrade Demur."
        )
    return revision


def require_revision(database: Database, connection: Connection) -> str:
    if revision := revision_of(database, connection):
        return revision
    raise DatabaseError(f"{database.name} holds no decisions. `demur serve --database` makes a review database.")


def migrate(connection: Connection, revision: str) -> None:
    """Within the caller's transaction, so that it happens wholly or not at all."""
    from alembic import command, config  # not at the top: most starts have nothing to migrate

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "demur.review:migrations")
    command.upgrade(settings, revision)


def _bring_up_to_date(database: Database, revision: str | None) -> None:
    if revision:
        log.info(
            "%s has format %s. Waiting for the turn to migrate it to format %s.", database.name, revision, REVISION
        )
    with database.writing(unhurried=True) as connection:
        is_still_old = revision_of(database, connection) != REVISION  # or another replica's turn came first
        if is_still_old:
            migrate(connection, REVISION)
    if revision:
        log.info("Migrated to format %s." if is_still_old else "Another replica has brought it to format %s.", REVISION)
