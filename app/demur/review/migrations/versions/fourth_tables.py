"""Format 4: a shadow's answers. Released migrations never change: add another."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "shadow_runs",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("time", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("model", "live_version", "shadow_version")),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("images", "skipped", "failed", "agreed", "live_answered", "shadow_answered")
        ),
    )
    op.create_table(
        "shadow_answers",
        Column("run", BigInteger, ForeignKey("shadow_runs.number"), primary_key=True, autoincrement=False),
        Column("is_evidence", Boolean, primary_key=True),
        Column("decision", BigInteger, ForeignKey("decisions.number"), primary_key=True, autoincrement=False),
        Column("label", Text),
        Column("probability", Double),
        Column("confident", Boolean, nullable=False),
    )
