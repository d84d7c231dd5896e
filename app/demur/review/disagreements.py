"""The audited answers that a reader has contradicted, for the person who answers for the laboratory."""

from sqlalchemy import Connection, and_, select

from demur.review import decisions as records
from demur.review import files, panels
from demur.review.tables import AnyRow, decisions, readings
from demur.schema import ModelInfo
from demur.schema.readers import Disagreement, DisagreementPage

READ_AT_ONCE = 200


def page(connection: Connection, model: ModelInfo, caller: str, after: int, limit: int) -> DisagreementPage:
    """Those that later readers have settled in the model's favour are left out."""
    is_about_it = and_(readings.c.image == decisions.c.image, readings.c.question == decisions.c.question)
    contradicts_it = ~readings.c.withdrawn & readings.c.value.is_distinct_from(decisions.c.label)
    query = (
        select(readings.c.image, decisions.c.id)
        .join_from(readings, decisions, is_about_it)
        .where(decisions.c.model == model.name, decisions.c.version == model.version)
        .where(decisions.c.audited, decisions.c.confident, contradicts_it)
        .order_by(readings.c.image.desc(), decisions.c.number)
    )
    found: dict[int, Disagreement] = {}  # by image
    while len(found) <= limit:
        rows = connection.execute((query.where(readings.c.image < after) if after else query).limit(READ_AT_ONCE)).all()
        if not rows:
            break
        for image, decision_id in rows:
            if image != after and len(found) <= limit:  # an image's first decision stands for its retries
                after = image
                if disagreement := _disagreement(connection, records.find(connection, decision_id), caller):
                    found[image] = disagreement
    shown = list(found)[:limit]
    following = shown[-1] if len(found) > limit else None
    return DisagreementPage(labels=model.labels, disagreements=[found[image] for image in shown], next=following)


def _disagreement(connection: Connection, decision: AnyRow, caller: str) -> Disagreement | None:
    panel = panels.of(connection, decision.image, decision.question)
    evidence = panel.evidence_on(decision.label)
    if evidence and evidence.value == decision.label:
        return None
    record = records.record_of(connection, decision.id, reviewer=caller)
    can_settle = decision.waiting and caller not in panel.readers
    return Disagreement(
        decision_id=decision.id,
        time=decision.time,
        source=decision.source,
        case=decision.case_id,
        has_image=files.is_stored(connection, decision.image),
        waiting=decision.waiting,
        can_settle=can_settle,
        counted=evidence is not None and evidence.value is not None,
        label=None if can_settle else decision.label,
        verdict=record.verdict,
        readings=record.verdicts,
    )
