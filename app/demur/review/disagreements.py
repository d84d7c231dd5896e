"""The audited answers that a reader has contradicted, for the person who answers for the laboratory."""

from itertools import groupby, islice

from sqlalchemy import Connection, func, select

from demur.review import decisions as records
from demur.review import files, panels
from demur.review.decisions import about_the_same
from demur.review.models import task_of
from demur.review.tables import AnyRow, decisions, queue, readings, verdicts
from demur.schema import ModelInfo
from demur.schema.readers import Disagreement, DisagreementPage
from demur.tasks import task_for
from demur.watch.readers import Reading


def page(
    connection: Connection, model: ModelInfo, caller: str, after: int, limit: int, *, only_waiting: bool
) -> DisagreementPage:
    """Those that later readers have settled in the model's favour are left out. So a page can be short."""
    others, verdict = readings.alias(), select(verdicts.c.value).where(about_the_same(verdicts)).scalar_subquery()
    blind_agreements = select(func.count()).where(
        about_the_same(others), others.c.blind, others.c.value == decisions.c.label
    )
    is_outvoted = (blind_agreements.scalar_subquery() >= 2) & (verdict == decisions.c.label)
    contradicts_it = ~readings.c.withdrawn & readings.c.value.is_distinct_from(decisions.c.label)
    query = (
        select(readings.c.image, readings.c.value, decisions.c.label, decisions.c.id.label("decision_id"))
        .join_from(readings, decisions, about_the_same(readings))
        .where(decisions.c.model == model.name, decisions.c.version == model.version)
        .where(decisions.c.audited, decisions.c.confident, contradicts_it, is_outvoted.is_not(True))
        .order_by(readings.c.image.desc())
    )
    if after:
        query = query.where(readings.c.image < after)
    if only_waiting:
        query = query.where(readings.c.image.in_(select(queue.c.image)))

    task = task_for(model.task, model.labels)
    with connection.execute(query) as rows:
        # The database compares whole readings. For findings, many of those that differ contradict no answer.
        contradicting = (row for row in rows if task.contradicts(row.value, row.label))
        by_image = groupby(contradicting, key=lambda row: row.image)
        candidates = [  # any retry stands for the others
            (image, min(row.decision_id for row in its_rows)) for image, its_rows in islice(by_image, limit + 1)
        ]

    found = [
        _disagreement(connection, records.find(connection, decision), caller) for _, decision in candidates[:limit]
    ]
    following = candidates[limit - 1][0] if len(candidates) > limit else None
    return DisagreementPage(
        labels=list(task.choices), task=model.task, disagreements=list(filter(None, found)), next=following
    )


def _disagreement(connection: Connection, decision: AnyRow, caller: str) -> Disagreement | None:
    panel = panels.of(connection, decision.image, decision.question)
    task = task_of(decision)
    contradicted: dict[int, Reading | None] = {}  # by question: the evidence on its answer, where there is any yet
    questions = zip(panel.by_question(task), task.split(decision.label), strict=True)
    for number, (its_panel, said) in enumerate(questions):
        if said is not None and any(not entry.withdrawn and entry.value != said for entry in its_panel.entries):
            evidence = its_panel.evidence_on(said)
            if evidence is None or evidence.value != said:
                contradicted[number] = evidence
    if not contradicted:
        return None
    record = records.record_of(connection, decision.id, reviewer=caller)
    can_settle = decision.waiting and caller not in records.readers_of(connection, decision)
    return Disagreement(
        decision_id=decision.id,
        time=decision.time,
        source=decision.source,
        case=decision.case_id,
        has_image=files.is_stored(connection, decision.image),
        waiting=decision.waiting,
        can_settle=can_settle,
        counted=any(evidence and evidence.value is not None for evidence in contradicted.values()),
        label=None if can_settle else task.in_words(decision.label),
        findings=[task.findings[number] for number in contradicted] if task.findings and not can_settle else [],
        verdict=record.verdict,
        readings=record.verdicts,
    )
