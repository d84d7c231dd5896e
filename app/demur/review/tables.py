"""The tables as they are today. A change here needs a migration. Times are seconds since 1970, in UTC.

    source --sends--> case --holds--> image --has--> decisions, each by one version of one model
                                        +----has--> readings --settle--> one verdict for each question

When SQLite moves a row to another page, it can leave a copy behind that no deletion reaches.
So patient data lives only where nothing moves, and is in no index:
- `cases`, `images` and `readings` only grow at their end. Erasing overwrites a value with one of the same size.
- In rows that come and go, it stands behind a page of padding, and so on overflow pages, which are wiped when freed.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
    text,
)

REVISION = "6"
VERSION_TABLE = "demur_version"
ERASED = "\x7f"  # stands for each byte of a text that was erased. No id or comment can hold it.

AnyRow = Row[*tuple[Any, ...]]

metadata = MetaData()


def _serial() -> Column[int]:
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)  # only that counts there


def _reference(name: str, table: str, *, nullable: bool = False) -> Column[int]:
    return Column(name, BigInteger, ForeignKey(f"{table}.number"), nullable=nullable)


def _key(name: str, table: str) -> Column[int]:
    return Column(name, BigInteger, ForeignKey(f"{table}.number"), primary_key=True, autoincrement=False)


def _padding() -> Column[bytes]:
    """SQLite fills it by itself."""
    return Column("padding", LargeBinary)


def _index_of_what_waits(name: str, *columns: str) -> Index:
    waits = text("due IS NOT NULL")
    return Index(name, *columns, sqlite_where=waits, postgresql_where=waits)


# One row.
state = Table(
    "state",
    metadata,
    Column("audit_key", Text, nullable=False),  # the secret from which the audit's draws follow
    Column("stored_bytes", BigInteger, nullable=False),
    Column("needed_bytes", BigInteger, nullable=False),  # of those, what may not be deleted to make room
)

# Empty between transactions. It takes a write that only tests whether writing works.
probes = Table("probes", metadata, Column("content", LargeBinary, nullable=False))


# Models

# What a reader is asked. Models that ask the same are judged by the same verdicts.
questions = Table(
    "questions",
    metadata,
    _serial(),
    Column("task", Text, nullable=False),  # class, findings or mask
    Column("labels", Text, nullable=False),  # sorted
    Column("version", Text),  # where a reader judges a mask: of the model that drew it
)

# Enough of each version served to review its decisions once its folder has changed.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    _reference("question", "questions"),
    Column("labels", Text, nullable=False),
    Column("preprocessing", Text, nullable=False),
    Column("replaced", Boolean, nullable=False),  # by a reload
    Column("network", Text),  # these two are its `Lineage`, if it is certified
    Column("spent", LargeBinary),
)

events = Table(
    "events",
    metadata,
    _serial(),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("source", Text),
    Column("by", Text),
    Column("reason", Text, nullable=False),
    Column("last_decision", BigInteger, nullable=False),
    Column("detail", Text),  # JSON, for what only some kinds have
)


# Sources, cases and images

sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    Column("time", Double, nullable=False),  # of its first image
)

cases = Table(
    "cases",
    metadata,
    _serial(),
    Column("time", Double, nullable=False),
    Column("name", Text, nullable=False),  # the case id
    Column("bucket", Text, nullable=False),  # a few digits of its hash, by which it is found
    Column("erased", Boolean, nullable=False),
    Index("cases_by_bucket", "bucket"),
)

# One frame of one file, within one case.
images = Table(
    "images",
    metadata,
    _serial(),
    _reference("case", "cases", nullable=True),
    Column("sha256", Text, nullable=False),
    Column("bucket", Text, nullable=False),  # its first few digits
    Column("frame", BigInteger, nullable=False),
    Column("copy_of", BigInteger),  # the first image with this content. It outlasts erasure, as the audit needs it.
    Index("images_by_case", "case"),
    Index("images_by_bucket", "bucket", "case"),
)

files = Table(
    "files",
    metadata,
    _key("image", "images"),
    Column("time", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("needed", Boolean, nullable=False),  # by a person, so it is not deleted to make room
    Index("files_by_time", "time"),
    Index("files_by_need", "needed", "image"),
)

# Apart from `files`, or a change of one flag would write the whole file again.
contents = Table(
    "contents", metadata, _key("image", "images"), _padding(), Column("content", LargeBinary, nullable=False)
)


# Decisions and verdicts

decisions = Table(
    "decisions",
    metadata,
    _serial(),
    Column("id", Text, nullable=False, unique=True),
    Column("time", Double, nullable=False),
    _reference("image", "images"),
    _reference("question", "questions"),
    Column("source", Text, ForeignKey("sources.name"), nullable=False),
    Column("model", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("shadow", Boolean, nullable=False),  # always false: see `shadow_answers`
    Column("label", Text, nullable=False),
    Column("abstained", Boolean, nullable=False),
    Column("confident", Boolean, nullable=False),
    Column("certified", Boolean, nullable=False),
    Column("audited", Boolean, nullable=False),
    Column("chance", Double),  # with which it was drawn. Format 1 did not record that.
    Column("suspicion", Double),  # what it adds to the call on its case
    Column("prediction", Text, nullable=False),
    # It would have been drawn even at the lowest chance of any image, or of its source's. Null where all had one.
    Column("representative", Boolean),
    Column("representative_of_source", Boolean),
    ForeignKeyConstraint(["model", "version"], ["models.name", "models.version"]),
    Index("decisions_by_image", "image"),
)

# What a decision holds that shows the patient, such as a mask.
outputs = Table(
    "outputs",
    metadata,
    _key("decision", "decisions"),
    _reference("image", "images"),
    Column("time", Double, nullable=False),
    _padding(),
    Column("content", LargeBinary, nullable=False),
    Index("outputs_by_image", "image"),
    Index("outputs_by_time", "time"),
)

# An image waits once for each question, under the decision that first needed a person.
queue = Table(
    "queue",
    metadata,
    _key("decision", "decisions"),
    _reference("image", "images"),
    _reference("question", "questions"),
    Column("model", Text, nullable=False),
    Column("rank", BigInteger),  # in a closed case, the order in which to look
    Column("chance", Double),  # with which it was sent on for a further reading
    Column("due", Double),  # when, without that, the first reading stands
    Column("holder", Text),
    Column("held_until", Double, nullable=False),
    Index("queue_by_image", "image", "question", unique=True),
    Index("queue_by_its_model", "model", "decision"),
    Index("queue_by_its_chance", "model", "chance"),
    Index("queue_by_its_holder", "holder"),
)

# A `value`, like a decision's `label`, is text that the task writes: a class, findings as JSON, or the judgement of
# an outline. Null is "cannot tell".
readings = Table(
    "readings",
    metadata,
    _serial(),
    _reference("image", "images"),
    _reference("question", "questions"),
    _reference("decision", "decisions"),  # through which it was given
    Column("time", Double, nullable=False),
    Column("reader", Text, nullable=False),
    Column("value", Text),
    Column("blind", Boolean, nullable=False),
    Column("withdrawn", Boolean, nullable=False),  # this entry takes a reading back
    Column("chance", Double),  # with which it was asked for, if it is a further reading
    Column("comment", Text),
    Column("overrules", Boolean),  # it is a correction, which no vote of its readers undoes
    Index("readings_by_image", "image", "question"),
)

# How a reading was received, where that is worth noting.
# A further column in `readings` would make its older rows grow, and move, when erased.
receipts = Table(
    "receipts",
    metadata,
    _key("reading", "readings"),
    Column("id", Text),  # its sender's, by which a repeat is known
    Column("late", Boolean, nullable=False),  # another had settled the image, so it is on record but settles nothing
)

# What the readings settle on at present.
verdicts = Table(
    "verdicts",
    metadata,
    _key("image", "images"),
    _key("question", "questions"),
    Column("value", Text),
    Column("reading", BigInteger),  # that settled it
)


# The audit

audits = Table(
    "audits",
    metadata,
    _serial(),
    Column("model", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("scope", Text),  # see `audits.py`
    Column("images", BigInteger, nullable=False),
    Column("cases", BigInteger, nullable=False),  # an image with no case counts as one
    Column("changes", BigInteger, nullable=False),  # while this stays, so does the audit's report
    Index("audits_by_scope", "model", "version", "scope"),
)

# Places count from 0, in the order drawn. Copies of one image share all but their `decision` and `image`.
draws = Table(
    "draws",
    metadata,
    _key("audit", "audits"),
    _key("decision", "decisions"),
    _reference("image", "images"),
    Column("original", BigInteger, nullable=False),  # the image, or the one that it is a copy of
    Column("case", BigInteger),
    Column("image_place", BigInteger, nullable=False),
    Column("case_place", BigInteger, nullable=False),
    Column("weight", Double),  # in inverse proportion to its chance. Null is 1.
    Index("draws_by_image", "image"),
    Index("draws_by_original", "audit", "original"),
    Index("draws_by_case", "audit", "case"),
    Index("draws_by_case_place", "audit", "case_place"),
)

# The tally of `size` cases from `first`. Any row may be deleted: it is worked out again from the draws.
totals = Table(
    "totals",
    metadata,
    _key("audit", "audits"),
    Column("first", BigInteger, primary_key=True, autoincrement=False),
    Column("size", BigInteger, primary_key=True, autoincrement=False),
    Column("terms", Text, primary_key=True),  # a hash of what was counted, and how
    Column("tally", Text, nullable=False),
)

# What the drift watch knows of a source, and any reference of its own.
watches = Table(
    "watches",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("evidence", LargeBinary, nullable=False),
    Column("reference", LargeBinary),
)


# Shadows

# One version in the shadow of another, with its counts on all replicas.
shadow_runs = Table(
    "shadow_runs",
    metadata,
    _serial(),
    Column("time", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("model", "live_version", "shadow_version")),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("images", "skipped", "failed", "agreed", "live_answered", "shadow_answered")
    ),
)

# Apart from `decisions`, so that no queue, case or export can mistake one for an answer that was sent.
shadow_answers = Table(
    "shadow_answers",
    metadata,
    _key("run", "shadow_runs"),
    # It was drawn at random, and made neither model. In the key, so that the sample is found at once.
    Column("is_evidence", Boolean, primary_key=True),
    _key("decision", "decisions"),  # the live one
    Column("label", Text),  # null where the shadow failed
    Column("probability", Double),
    Column("confident", Boolean, nullable=False),
)


# Whole cases

# The history of a case under a model. Its latest entry counts. A case with none is on no worklist.
closings = Table(
    "closings",
    metadata,
    _serial(),
    _reference("case", "cases"),
    Column("time", Double, nullable=False),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),  # open, waiting or done
    Column("latest", Boolean, nullable=False),
    Column("call", Text),
    Column("by", Text),
    Column("chance", Double),  # with which the call was drawn for the audit
    Column("detail", Text),  # JSON: see `closings.Detail`
    Index("closings_by_case", "case", "model"),
    Index("closings_by_state", "latest", "state", "case"),
)

# An image that got no decision. That of an arrival is a stand-in, which has the arrival's key for its hash.
refusals = Table(
    "refusals",
    metadata,
    _serial(),
    _reference("image", "images"),
    Column("time", Double, nullable=False),
    Column("source", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Index("refusals_by_image", "image"),
)


# The hospital's doors

# A file that came by DICOM or from the inbox. It stays for the retention time, whether or not the file does.
arrivals = Table(
    "arrivals",
    metadata,
    _serial(),
    Column("time", Double, nullable=False),
    _reference("image", "images"),
    _reference("decision", "decisions", nullable=True),
    Column("reason", Text),  # why it has no decision
    Column("source", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("report_per", Text),  # image or study. Null if no DICOM peer is to hear of it.
    Column("file_bucket", Text),  # a few digits of the hash of its name in the inbox, if it came from there
    Column("bucket", Text, nullable=False),  # the first few digits of its key
    _padding(),
    Column("content", LargeBinary, nullable=False),  # JSON: see `decision.Arrival`
    Index("arrivals_by_bucket", "bucket"),
    Index("arrivals_by_file", "file_bucket"),
    Index("arrivals_by_image", "image"),
    Index("arrivals_by_time", "time"),
)

# Cases that close by themselves, once no more files come.
filling_cases = Table(
    "filling_cases",
    metadata,
    _key("case", "cases"),
    Column("model", Text, primary_key=True),
    Column("time", Double, nullable=False),  # of its latest file
)

# Results on their way to another system, and those that have gone. They hold no patient data, but point to it.
outbox = Table(
    "outbox",
    metadata,
    _serial(),
    Column("id", Text, nullable=False),  # the same at each attempt
    Column("time", Double, nullable=False),
    Column("destination", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("subject", Text, nullable=False),  # a case, an image with none, or a model. Its results go out in order.
    _reference("case", "cases", nullable=True),
    _reference("decision", "decisions", nullable=True),
    _reference("arrival", "arrivals", nullable=True),
    Column("detail", Text),  # JSON: see `outbox.Detail`
    Column("attempts", BigInteger, nullable=False),
    Column("due", Double),  # the next attempt; null once it is delivered, or given up
    Column("cause", Text),  # of the latest failure, as one of a few words and in full
    Column("error", Text),
    Index("outbox_by_id", "id"),
    Index("outbox_by_time", "time"),
    Index("outbox_by_case", "case"),
    Index("outbox_by_arrival", "arrival"),
    _index_of_what_waits("outbox_in_order", "destination", "number"),
    _index_of_what_waits("outbox_by_subject", "subject", "destination", "due"),
)
