"""Format 2: images, cases and readings of their own. Released migrations never change: add another."""

from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    Text,
    text,
)

from demur.review.migrations.from_format_1 import OLD_TABLES, move_rows

revision = "2"
down_revision = "1"

# Of a row, SQLite keeps less than a page beside other rows. The rest goes to overflow pages.
PAGE_BYTES = 4096
INDEXES = {
    "cases_by_bucket": "bucket",
    "images_by_case": "case",
    "images_by_bucket": "bucket case",
    "files_by_time": "time",
    "files_by_need": "needed image",
    "decisions_by_image": "image",
    "queue_by_its_model": "model decision",
    "queue_by_its_holder": "holder",
    "readings_by_image": "image question",
    "draws_by_image": "image",
    "draws_by_original": "audit original",
    "draws_by_case": "audit case",
    "draws_by_image_place": "audit image_place",
    "draws_by_case_place": "audit case_place",
    "closings_by_case": "case model",
    "closings_by_state": "latest state case",
    "refusals_by_image": "image",
    "headers_by_time": "time",
    "outputs_by_image": "image",
    "outputs_by_time": "time",
    "outbox_by_id": "id",
    "outbox_by_due": "destination due",
    "outbox_by_case": "case",
    "outbox_by_decision": "decision",
}


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":  # a replica of the old release may still be writing
        op.execute(f"LOCK TABLE events, {', '.join(OLD_TABLES)}")
    for table in OLD_TABLES:
        op.rename_table(table, f"old_{table}")

    op.add_column("events", Column("detail", Text))
    create_models_and_images()
    create_decisions_and_verdicts()
    create_audits()
    create_closings_and_outbox()
    for name, columns in INDEXES.items():
        op.create_index(name, name.partition("_by_")[0], columns.split())
    op.create_index("queue_by_image", "queue", ["image", "question"], unique=True)

    move_rows(op.get_bind())
    for table in OLD_TABLES:
        op.drop_table(f"old_{table}")


def create_models_and_images() -> None:
    op.create_table("state", *required(Text, "audit_key"), *required(BigInteger, "stored_bytes", "needed_bytes"))
    op.create_table("probes", *required(LargeBinary, "content"))
    op.create_table("questions", serial(), *required(Text, "task", "labels"), *optional(Text, "version"))
    op.create_table(
        "models",
        *keys(Text, "name", "version"),
        *references("question"),
        *required(Text, "labels", "preprocessing"),
        *required(Boolean, "replaced"),
    )
    op.create_table("sources", *keys(Text, "name"), *required(Double, "time"))
    op.create_table(
        "cases", serial(), *required(Double, "time"), *required(Text, "name", "bucket"), *required(Boolean, "erased")
    )
    op.create_table(
        "images",
        serial(),
        *references("case", nullable=True),
        *required(Text, "sha256", "bucket"),
        *required(BigInteger, "frame"),
        *optional(BigInteger, "copy_of"),
    )
    op.create_table(
        "files",
        *references("image", primary_key=True),
        *required(Double, "time"),
        *required(BigInteger, "size"),
        *required(Boolean, "needed"),
    )
    op.create_table("contents", *references("image", primary_key=True), padding(), *required(LargeBinary, "content"))


def create_decisions_and_verdicts() -> None:
    op.create_table(
        "decisions",
        serial(),
        Column("id", Text, nullable=False, unique=True),
        *required(Double, "time"),
        *references("image", "question"),
        Column("source", Text, ForeignKey("sources.name"), nullable=False),
        *required(Text, "model", "version", "label"),
        *required(Boolean, "shadow", "abstained", "confident", "certified", "audited"),
        *optional(Double, "chance", "suspicion"),
        *required(Text, "prediction"),
        ForeignKeyConstraint(["model", "version"], ["models.name", "models.version"]),
    )
    op.create_table(
        "queue",
        *references("decision", primary_key=True),
        *references("image", "question"),
        *required(Text, "model"),
        *optional(BigInteger, "rank"),
        *optional(Double, "chance", "due"),
        *optional(Text, "holder"),
        *required(Double, "held_until"),
    )
    op.create_table(
        "readings",
        serial(),
        *references("image", "question", "decision"),
        *required(Double, "time"),
        *required(Text, "reader"),
        *required(Boolean, "blind", "withdrawn"),
        *optional(Double, "chance"),
        *optional(Text, "value", "comment"),
    )
    op.create_table(
        "verdicts",
        *references("image", "question", primary_key=True),
        *optional(Text, "value"),
        *optional(BigInteger, "reading"),
    )


def create_audits() -> None:
    op.create_table(
        "audits",
        serial(),
        *required(Text, "model", "version"),
        *optional(Text, "scope"),
        *required(BigInteger, "images", "cases", "changes"),
    )
    op.create_table(
        "draws",
        *references("audit", "decision", primary_key=True),
        *references("image"),
        *required(BigInteger, "original", "image_place", "case_place"),
        *optional(BigInteger, "case"),
    )
    op.create_table(
        "totals",
        *references("audit", primary_key=True),
        *keys(Boolean, "by_case"),
        *keys(BigInteger, "first", "size"),
        *keys(Text, "terms"),
        *required(Text, "tally"),
    )
    op.create_table(
        "watches",
        *keys(Text, "model", "version", "source"),
        *required(Double, "time"),
        *required(LargeBinary, "evidence"),
        *optional(LargeBinary, "reference"),
    )


def create_closings_and_outbox() -> None:
    op.create_table(
        "closings",
        serial(),
        *references("case"),
        *required(Double, "time"),
        *required(Text, "model", "state"),
        *required(Boolean, "latest"),
        *optional(Text, "call", "by", "detail"),
        *optional(Double, "chance"),
    )
    op.create_table(
        "refusals",
        serial(),
        *references("image"),
        *required(Double, "time"),
        *required(Text, "source", "model", "reason"),
    )
    op.create_table(
        "headers",
        *references("image", primary_key=True),
        *required(Double, "time"),
        padding(),
        *required(LargeBinary, "content"),
    )
    op.create_table(
        "outputs",
        *references("decision", primary_key=True),
        *references("image"),
        *required(Double, "time"),
        padding(),
        *required(LargeBinary, "content"),
    )
    op.create_table(
        "outbox",
        serial(),
        *required(Double, "time"),
        *required(Text, "id", "destination", "kind"),
        *references("case", "decision", nullable=True),
        *required(BigInteger, "attempts"),
        *optional(Double, "due"),
        *optional(Text, "detail", "error"),
    )


def serial() -> Column[int]:
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def keys(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def references(*names: str, nullable: bool = False, primary_key: bool = False) -> list[Column[int]]:
    """Each to the table that has its name, in the plural."""
    options: dict[str, Any] = {"nullable": nullable, "primary_key": primary_key, "autoincrement": False}
    return [Column(name, BigInteger, ForeignKey(f"{name}s.number"), **options) for name in names]


def padding() -> Column[bytes]:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    return Column("padding", LargeBinary, server_default=text(f"(zeroblob({PAGE_BYTES}))") if is_sqlite else None)
