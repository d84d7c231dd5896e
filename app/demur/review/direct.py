"""Plain SQL, straight on the driver. In storing a decision, SQLAlchemy would cost more than the database does."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection


def run(connection: Connection, sql: str, **values: Any) -> tuple[Any, ...]:
    """Its first row, or an empty one. Write parameters as `:name`."""
    rows = every_row(connection, sql, **values)
    return tuple(rows[0]) if rows else ()


def every_row(connection: Connection, sql: str, **values: Any) -> Sequence[Sequence[Any]]:
    cursor = connection.connection.cursor()
    cursor.execute(_for_the_driver(sql, connection.dialect.name), values)
    return cursor.fetchall() if cursor.description else []


def insert(connection: Connection, table: str, row: Mapping[str, Any]) -> None:
    run(connection, _insertion(table, tuple(row)), **row)


def insert_numbered(connection: Connection, table: str, row: Mapping[str, Any]) -> int:
    """Returns the number that the row is given."""
    [number] = run(connection, f"{_insertion(table, tuple(row))} RETURNING number", **row)
    return int(number)


@cache
def _insertion(table: str, names: tuple[str, ...]) -> str:
    columns, parameters = ", ".join(f'"{name}"' for name in names), ", ".join(f":{name}" for name in names)
    return f"INSERT INTO {table} ({columns}) VALUES ({parameters})"


@cache
def _for_the_driver(sql: str, engine: str) -> str:
    return sql if engine == "sqlite" else re.sub(r":(\w+)", r"%(\1)s", sql)
