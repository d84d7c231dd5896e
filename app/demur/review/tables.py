"""The tables as they are today. A change here needs a migration. Times are seconds since 1970, in UTC."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
)

REVISION = "1"
VERSION_TABLE = "demur_version"

AnyRow = Row[*tuple[Any, ...]]

metadata = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")  # only that counts up by itself there

# Enough of each version served to review its decisions once its folder has changed.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("labels", Text, nullable=False),
    Column("preprocessing", Text, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("time", Double, nullable=False),
    Column("model", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("case_id", Text),
    Column("erased_case", Text),  # a random stand-in, so that the audit still counts the case once
    Column("image", Text, nullable=False),  # its SHA-256, or a random stand-in once erased
    Column("frame", BigInteger, nullable=False),
    Column("label", Text, nullable=False),
    Column("abstained", Boolean, nullable=False),
    Column("confident", Boolean, nullable=False),
    Column("certified", Boolean, nullable=False),
    Column("audited", Boolean, nullable=False),
    Column("prediction", Text, nullable=False),
    Column("reviewed", Boolean, nullable=False),
    Column("verdict", Text),  # the label that stands; null for "cannot tell"
    Index("decisions_by_case", "case_id"),
    Index("decisions_drawn", "model", "audited", "version", "number"),
)

images = Table(
    "images",
    metadata,
    Column("decision", BigInteger, ForeignKey("decisions.number"), primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("images_by_time", "time"),
)

# One row. Summing the sizes for each new image would grow with their number.
usage = Table("usage", metadata, Column("image_bytes", BigInteger, nullable=False))

queue = Table(
    "queue",
    metadata,
    Column("decision", BigInteger, ForeignKey("decisions.number"), primary_key=True, autoincrement=False),
    Column("model", Text, nullable=False),
    Column("holder", Text),
    Column("held_until", Double, nullable=False),
    Index("queue_by_model", "model", "decision"),
    Index("queue_by_holder", "holder"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("decision", BigInteger, ForeignKey("decisions.number"), nullable=False),
    Column("time", Double, nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("label", Text),
    Column("withdrawn", Boolean, nullable=False),
    Index("verdicts_by_decision", "decision"),
)

events = Table(
    "events",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("source", Text),
    Column("by", Text),
    Column("reason", Text, nullable=False),
    Column("last_decision", BigInteger, nullable=False),
)
