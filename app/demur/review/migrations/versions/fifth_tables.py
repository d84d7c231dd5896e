"""Format 5: the hospital's doors, and their outbox. Released migrations never change: add another."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text, text

from demur.review.migrations.versions.second_tables import optional, padding, references, required, serial

revision = "5"
down_revision = "4"

INDEXES = {
    "arrivals": {
        "arrivals_by_bucket": "bucket",
        "arrivals_by_file": "file_bucket",
        "arrivals_by_image": "image",
        "arrivals_by_time": "time",
    },
    "outbox": {
        "outbox_by_id": "id",
        "outbox_by_time": "time",
        "outbox_by_case": "case",
        "outbox_by_arrival": "arrival",
    },
}
OF_WHAT_WAITS = {"outbox_in_order": ["destination", "number"], "outbox_by_subject": ["subject", "destination", "due"]}


def upgrade() -> None:
    for never_written in ("headers", "outbox"):
        op.drop_table(never_written)
    op.create_table(
        "arrivals",
        serial(),
        *required(Double, "time"),
        *references("image"),
        *references("decision", nullable=True),
        *required(Text, "source", "model", "bucket"),
        *optional(Text, "reason", "report_per", "file_bucket"),
        padding(),
        *required(LargeBinary, "content"),
    )
    op.create_table(
        "filling_cases",
        *references("case", primary_key=True),
        Column("model", Text, primary_key=True),
        *required(Double, "time"),
    )
    op.create_table(
        "outbox",
        serial(),
        *required(Double, "time"),
        *required(Text, "id", "destination", "kind", "subject"),
        *references("case", "decision", "arrival", nullable=True),
        *required(BigInteger, "attempts"),
        *optional(Double, "due"),
        *optional(Text, "detail", "cause", "error"),
    )
    for table, indexes in INDEXES.items():
        for name, column in indexes.items():
            op.create_index(name, table, [column])
    waits = text("due IS NOT NULL")
    for name, columns in OF_WHAT_WAITS.items():
        op.create_index(name, "outbox", columns, sqlite_where=waits, postgresql_where=waits)
