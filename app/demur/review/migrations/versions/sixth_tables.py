"""Format 6: receipts for readings. Released migrations never change: add another."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "receipts",
        Column("reading", BigInteger, ForeignKey("readings.number"), primary_key=True, autoincrement=False),
        Column("id", Text),
        Column("late", Boolean, nullable=False),
    )
