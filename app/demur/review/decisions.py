"""Store a decision, and read one back."""

from base64 import b64encode
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, and_, case, select

from demur.decision import Decision
from demur.errors import NotFoundError
from demur.review import closings, direct, draws, files, identity, outlines
from demur.review.closings import CaseTerms
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.tables import ERASED, AnyRow, cases, decisions, images, models, queue, readings, receipts, verdicts
from demur.schema import ModelId, Prediction
from demur.schema.review import DecisionRecord, Verdict
from demur.tasks import Task

# A request id is the client's text, and may name a patient. A mask shows one, so `outlines` keeps that.
NOT_STORED: dict[str, Any] = {"draws": True, "request_id": True, "mask": {"png", "variance_png"}}
IS_SEEN_TO = """
    SELECT 1 FROM verdicts WHERE image = :image AND question = :question
    UNION ALL SELECT 1 FROM queue WHERE image = :image AND question = :question"""


def about_the_same(table: FromClause) -> ColumnElement[bool]:
    """The same image and the same question as the decision."""
    return and_(table.c.image == decisions.c.image, table.c.question == decisions.c.question)


# Each decision with its model, image and case, and with its verdict and its place in the queue if it has them.
IN_FULL = (
    decisions.join(models, and_(models.c.name == decisions.c.model, models.c.version == decisions.c.version))
    .join(images, images.c.number == decisions.c.image)
    .outerjoin(cases, cases.c.number == images.c.case)
    .outerjoin(verdicts, about_the_same(verdicts))
    .outerjoin(queue, about_the_same(queue))
)
CASE_ID = case((~cases.c.erased, cases.c.name)).label("case_id")
REVIEWED, VERDICT = verdicts.c.image.is_not(None).label("reviewed"), verdicts.c.value.label("verdict")
WAITING = queue.c.decision.is_not(None).label("waiting")
FURTHER_CHANCE = queue.c.chance.label("further_chance")  # null unless it waits for a further reading
WITH_RECEIPTS = select(readings, receipts.c.id, receipts.c.late).outerjoin(receipts)


class Stored(NamedTuple):
    decision: int
    image: identity.Image


def store(connection: Connection, decision: Decision, question: int, terms: CaseTerms) -> Stored:
    """If it needs a person, its image is kept, and waits unless it has a verdict or waits already.

    An image of an open case is kept too, if the call on that case may need a look at it.
    """
    image = identity.note(connection, decision.upload, decision.image_sha256)
    model, about = decision.prediction.model.name, {"image": image.number, "question": question}
    row = _row(decision) | about
    is_in_an_open_case = image.case is not None and closings.note_image(connection, image, model, terms)
    number = direct.insert_numbered(connection, "decisions", row)
    if not decision.needs_a_person and not (is_in_an_open_case and terms.rule):
        return Stored(number, image)
    files.keep(connection, image.number, decision.upload.content, row["time"])
    if (mask := decision.prediction.mask) and mask.png:
        outlines.keep(connection, number, image.number, question, mask.png, row["time"])
    if decision.needs_a_person and not direct.run(connection, IS_SEEN_TO, **about):
        direct.insert(connection, "queue", about | {"decision": number, "model": model, "held_until": 0})
    files.note_need(connection, image.number)
    if decision.draw:
        draws.enter(connection, decision.prediction.model, number, image, decision.draw.weights)
    return Stored(number, image)


def find(connection: Connection, decision_id: str) -> AnyRow:
    of_the_model = *OF_ITS_TASK, models.c.preprocessing
    of_the_image = images.c.sha256, images.c.frame, images.c.case, CASE_ID, cases.c.erased
    its_standing = REVIEWED, VERDICT, WAITING, queue.c.rank, FURTHER_CHANCE, verdicts.c.reading
    query = select(decisions, *of_the_model, *of_the_image, *its_standing).select_from(IN_FULL)
    row = connection.execute(query.where(decisions.c.id == decision_id)).first()
    if row is None:
        raise NotFoundError(f"There is no decision {decision_id!r}.")
    return row


def readings_of(connection: Connection, decision: AnyRow) -> list[AnyRow]:
    """Those of its image, through whichever decision they were given. Oldest first."""
    query = WITH_RECEIPTS.where(readings.c.image == decision.image, readings.c.question == decision.question)
    return list(connection.execute(query.order_by(readings.c.number)))


def readers_of(connection: Connection, decision: AnyRow) -> set[str]:
    """Everyone who has read its image, late or not. None of them can give it a further reading."""
    return {reading.reader for reading in readings_of(connection, decision)}


def record_of(connection: Connection, decision_id: str, *, reviewer: str | None = None) -> DecisionRecord:
    """A `reviewer` sees no opinion that could sway their own: the model's, or a colleague's."""
    row = find(connection, decision_id)
    task = task_of(row)
    history = {reading.number: as_sent(reading, task) for reading in readings_of(connection, row)}
    is_still_to_read = (
        reviewer is not None and row.waiting and all(each.reviewer != reviewer for each in history.values())
    )
    if is_still_to_read:
        history = {}
    hides_prediction = is_still_to_read or (reviewer is not None and not row.reviewed)
    latest = history.get(row.reading)  # of the readings that settled it. Findings may be from several.
    return DecisionRecord(
        decision_id=row.id,
        time=row.time,
        model=ModelId(name=row.model, version=row.version),
        source=row.source,
        case=row.case_id,
        prediction=None if hides_prediction else _prediction(connection, row),
        waiting=row.waiting,
        has_image=files.is_stored(connection, row.image),
        verdict=latest and latest.model_copy(update=task.as_verdict(row.verdict)),
        verdicts=list(history.values()),
    )


def _prediction(connection: Connection, decision: AnyRow) -> Prediction:
    prediction = Prediction.model_validate_json(decision.prediction)
    if prediction.mask and (png := outlines.content_of(connection, decision.image, decision.question)):
        return prediction.model_copy(
            update={"mask": prediction.mask.model_copy(update={"png": b64encode(png).decode()})}
        )
    return prediction


def as_sent(reading: AnyRow, task: Task) -> Verdict:
    """From a row of `WITH_RECEIPTS`."""
    return Verdict(
        **task.as_verdict(reading.value),
        comment=(reading.comment or "").strip(ERASED) or None,
        reviewer=reading.reader,
        time=reading.time,
        withdrawn=reading.withdrawn,
        reading_id=reading.id,
        late=bool(reading.late),
    )


def _row(decision: Decision) -> dict[str, Any]:
    prediction = decision.prediction
    return {
        "id": decision.id,
        "time": decision.time.timestamp(),
        "source": decision.upload.source,
        "model": prediction.model.name,
        "version": prediction.model.version,
        "shadow": False,
        "label": decision.opinion,
        "abstained": prediction.abstain,
        "confident": decision.confident,
        "certified": decision.covered_by_certificate,
        "audited": decision.audited,
        "chance": decision.draw and decision.draw.chance,
        "representative": decision.draw and decision.draw.representative,
        "representative_of_source": decision.draw and decision.draw.representative_of_source,
        "suspicion": decision.suspicion,
        "prediction": prediction.model_dump_json(exclude=NOT_STORED),
    }
