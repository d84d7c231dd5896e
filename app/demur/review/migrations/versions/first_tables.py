"""Format 1. Released migrations never change: add another."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def serial() -> Column[int]:
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def of_a_decision() -> Column[int]:
    return Column("decision", BigInteger, ForeignKey("decisions.number"), primary_key=True, autoincrement=False)


def upgrade() -> None:
    op.create_table(
        "models",
        Column("name", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        *required(Text, "labels", "preprocessing"),
    )
    op.create_table(
        "decisions",
        serial(),
        Column("id", Text, nullable=False, unique=True),
        *required(Double, "time"),
        *required(BigInteger, "frame"),
        *required(Boolean, "abstained", "confident", "certified", "audited", "reviewed"),
        *(Column(name, Text) for name in ("case_id", "erased_case", "verdict")),
        *required(Text, "model", "version", "source", "image", "label", "prediction"),
    )
    op.create_index("decisions_by_case", "decisions", ["case_id"])
    op.create_index("decisions_drawn", "decisions", ["model", "audited", "version", "number"])

    op.create_table(
        "images",
        of_a_decision(),
        *required(Double, "time"),
        *required(BigInteger, "size"),
        *required(LargeBinary, "content"),
    )
    op.create_index("images_by_time", "images", ["time"])
    op.bulk_insert(op.create_table("usage", *required(BigInteger, "image_bytes")), [{"image_bytes": 0}])

    op.create_table(
        "queue", of_a_decision(), *required(Text, "model"), Column("holder", Text), *required(Double, "held_until")
    )
    op.create_index("queue_by_model", "queue", ["model", "decision"])
    op.create_index("queue_by_holder", "queue", ["holder"])

    op.create_table(
        "verdicts",
        serial(),
        Column("decision", BigInteger, ForeignKey("decisions.number"), nullable=False),
        *required(Double, "time"),
        *required(Text, "reviewer"),
        Column("label", Text),
        *required(Boolean, "withdrawn"),
    )
    op.create_index("verdicts_by_decision", "verdicts", ["decision"])

    op.create_table(
        "events",
        serial(),
        *required(Double, "time"),
        *required(Text, "kind", "model", "version", "reason"),
        *(Column(name, Text) for name in ("source", "by")),
        *required(BigInteger, "last_decision"),
    )
