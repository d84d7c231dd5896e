"""What the drift watch knows of each source, so that it outlasts a restart. Of replicas, the latest to write counts."""

import time
from dataclasses import asdict

from safetensors.numpy import load, save
from sqlalchemy import Connection, select

from demur.review.tables import watches
from demur.schema import ModelId
from demur.watch.reference import Reference
from demur.watch.source import Source


def evidence(connection: Connection, model: ModelId) -> dict[str, Source]:
    """By source."""
    query = select(watches.c.source, watches.c.evidence).filter_by(model=model.name, version=model.version)
    return {name: Source.from_arrays(load(stored)) for name, stored in connection.execute(query)}


def references(connection: Connection, model: ModelId) -> dict[str, Reference]:
    """Of the sources whose drift has been cleared."""
    query = select(watches.c.source, watches.c.reference).filter_by(model=model.name, version=model.version)
    rows = connection.execute(query.where(watches.c.reference.is_not(None)))
    return {name: Reference(**load(stored)) for name, stored in rows}


def store(
    connection: Connection, model: ModelId, name: str, source: Source, reference: Reference | None = None
) -> None:
    """With no `reference`, any that it has stays."""
    key = {"model": model.name, "version": model.version, "source": name}
    values = {"time": time.time(), "evidence": save(source.as_arrays())}
    if reference:
        values["reference"] = save(asdict(reference))
    if not connection.execute(watches.update().filter_by(**key).values(values)).rowcount:
        connection.execute(watches.insert(), key | values)
