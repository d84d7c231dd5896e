"""Store decisions, and read one back."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, and_, exists, select
from sqlalchemy.dialects import postgresql, sqlite

from demur.bundle import Manifest
from demur.decision import Decision
from demur.errors import NotFoundError
from demur.review.tables import AnyRow, decisions, images, models, queue, verdicts
from demur.schema import ModelId, Prediction
from demur.schema.review import DecisionRecord, Verdict

WITH_ITS_MODEL = decisions.join(
    models, and_(models.c.name == decisions.c.model, models.c.version == decisions.c.version)
)
# A request id is the client's text, and may name a patient.
NOT_STORED = {"draws", "request_id"}
INSERT = decisions.insert()


def note_model(connection: Connection, name: str, manifest: Manifest) -> None:
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    row = {
        "name": name,
        "version": manifest.version,
        "labels": json.dumps(manifest.labels),
        "preprocessing": manifest.preprocessing.model_dump_json(),
    }
    connection.execute(insert(models).on_conflict_do_nothing(), row)


def store(connection: Connection, made: Sequence[Decision]) -> None:
    """Those that need a person join the queue, with their images. Make room for those first."""
    if settled := [_row(decision) for decision in made if not decision.needs_a_person]:
        connection.execute(INSERT, settled)
    for decision in made:
        if decision.needs_a_person:
            row, content = _row(decision), decision.upload.content
            number = connection.scalar(INSERT.returning(decisions.c.number), row)
            image = {"decision": number, "time": row["time"], "size": len(content), "content": content}
            connection.execute(images.insert(), image)
            connection.execute(queue.insert(), {"decision": number, "model": row["model"], "held_until": 0})


def find(connection: Connection, decision_id: str, *, lock: bool = False) -> AnyRow:
    """The decision's row, with its model's labels and preprocessing."""
    query = select(decisions, models.c.labels, models.c.preprocessing).select_from(WITH_ITS_MODEL)
    query = query.where(decisions.c.id == decision_id)
    row = connection.execute(query.with_for_update(of=decisions) if lock else query).first()
    if row is None:
        raise NotFoundError(f"There is no decision {decision_id!r}.")
    return row


def record_of(connection: Connection, decision_id: str, *, blind: bool) -> DecisionRecord:
    """`blind` hides the model's opinion until there is a verdict."""
    row = find(connection, decision_id)
    entries = connection.execute(select(verdicts).where(verdicts.c.decision == row.number).order_by(verdicts.c.number))
    history = [Verdict.model_validate(entry, from_attributes=True) for entry in entries]
    return DecisionRecord(
        decision_id=row.id,
        time=row.time,
        model=ModelId(name=row.model, version=row.version),
        source=row.source,
        case=row.case_id,
        prediction=None if blind and not row.reviewed else Prediction.model_validate_json(row.prediction),
        waiting=bool(connection.scalar(select(exists().where(queue.c.decision == row.number)))),
        has_image=bool(connection.scalar(select(exists().where(images.c.decision == row.number)))),
        verdict=history[-1] if row.reviewed else None,
        verdicts=history,
    )


def _row(decision: Decision) -> dict[str, Any]:
    prediction, upload = decision.prediction, decision.upload
    return {
        "id": decision.id,
        "time": decision.time.timestamp(),
        "model": prediction.model.name,
        "version": prediction.model.version,
        "source": upload.source,
        "case_id": upload.case,
        "image": decision.image_sha256,
        "frame": upload.frame or 0,
        "label": prediction.label,
        "abstained": prediction.abstain,
        "confident": decision.confident,
        "certified": decision.covered_by_certificate,
        "audited": decision.audited,
        "prediction": prediction.model_dump_json(exclude=NOT_STORED),
        "reviewed": False,
    }
