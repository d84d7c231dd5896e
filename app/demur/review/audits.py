"""The audits of one version, each over a scope of its traffic. For each scope the latest counts.

When the pooled one starts afresh, so do all the others.
"""

from typing import NamedTuple

from sqlalchemy import Connection

from demur.errors import DatabaseError
from demur.review import direct
from demur.schema import ModelId

POOLED = "pooled"  # the answers of all sources that are in service
CALLS = "calls"  # whole cases
OF_SOURCE = "source:"  # followed by its name
ON_PROBATION = "probation:"  # a source since its first alarm

CURRENT = """
    SELECT scope, number, images, cases, changes FROM audits WHERE model = :model AND version = :version AND number >= (
        SELECT max(number) FROM audits WHERE model = :model AND version = :version AND scope = 'pooled')"""


class AuditState(NamedTuple):
    number: int
    images: int
    cases: int
    changes: int  # while this stays, so does the audit's report


def start(connection: Connection, model: ModelId, scope: str = POOLED) -> AuditState:
    row = {"model": model.name, "version": model.version, "scope": scope, "images": 0, "cases": 0, "changes": 0}
    return AuditState(direct.insert_numbered(connection, "audits", row), 0, 0, 0)


def current(connection: Connection, model: ModelId) -> dict[str, AuditState]:
    """By scope."""
    rows = direct.every_row(connection, f"{CURRENT} ORDER BY number", model=model.name, version=model.version)
    if not rows:
        raise DatabaseError(f"The review database no longer knows {model.name}, so it has gone back in time.")
    return {scope: AuditState(*state) for scope, *state in rows}


def current_or_new(connection: Connection, model: ModelId, scope: str) -> AuditState:
    query = f"{CURRENT} AND scope = :scope ORDER BY number DESC LIMIT 1"
    found = direct.run(connection, query, model=model.name, version=model.version, scope=scope)
    return AuditState(*found[1:]) if found else start(connection, model, scope)
