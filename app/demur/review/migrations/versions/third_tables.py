"""Format 3: an audit for each source, and weighted draws. Released migrations never change: add another."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, LargeBinary, Text

revision = "3"
down_revision = "2"

# Each draw of a version's latest audit, with the scope of its source's own.
DRAWS = """
    SELECT draws.*, decisions.model, decisions.version, 'source:' || decisions.source AS scope
    FROM draws JOIN decisions ON decisions.number = draws.decision
    WHERE draws.audit IN (SELECT max(number) FROM audits WHERE scope = 'pooled' GROUP BY model, version)"""
START_AUDITS = f"""
    INSERT INTO audits (model, version, scope, images, cases, changes)
    SELECT model, version, scope, count(DISTINCT image_place), count(DISTINCT case_place), 0
    FROM ({DRAWS}) AS drawn GROUP BY model, version, scope"""
COPY_DRAWS = f"""
    INSERT INTO draws (audit, decision, image, original, "case", image_place, case_place)
    SELECT audits.number, decision, image, original, "case",
           dense_rank() OVER (PARTITION BY audits.number ORDER BY image_place) - 1,
           dense_rank() OVER (PARTITION BY audits.number ORDER BY case_place) - 1
    FROM ({DRAWS}) AS drawn JOIN audits USING (model, version, scope)"""


def upgrade() -> None:
    op.add_column("models", Column("network", Text))
    op.add_column("models", Column("spent", LargeBinary))
    op.add_column("decisions", Column("representative", Boolean))
    op.add_column("decisions", Column("representative_of_source", Boolean))
    op.add_column("readings", Column("overrules", Boolean))
    op.create_index("audits_by_scope", "audits", ["model", "version", "scope"])
    op.create_index("queue_by_its_chance", "queue", ["model", "chance"])
    op.add_column("draws", Column("weight", Double))
    op.drop_index("draws_by_image_place", "draws")

    op.drop_table("totals")  # they are worked out again
    op.create_table(
        "totals",
        Column("audit", BigInteger, ForeignKey("audits.number"), primary_key=True, autoincrement=False),
        Column("first", BigInteger, primary_key=True, autoincrement=False),
        Column("size", BigInteger, primary_key=True, autoincrement=False),
        Column("terms", Text, primary_key=True),
        Column("tally", Text, nullable=False),
    )

    op.execute("UPDATE audits SET scope = 'pooled'")
    op.execute(START_AUDITS)
    op.execute(COPY_DRAWS)
