"""Which reports a DICOM peer gets after an image's first, and which earlier ones each of them follows."""

import uuid
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, select

from demur.review import arrivals, direct, outbox, panels, tables
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.outbox import About, Detail
from demur.review.tables import AnyRow, decisions, models
from demur.schema.outbox import Kind
from demur.schema.review import CaseReport
from demur.tasks.mask import ACCEPT
from demur.watch.readers import SignedVerdict

ON_AN_IMAGE: tuple[Kind, ...] = ("decision.made", "image.unreadable", "verdict.given", "verdict.withdrawn")
ON_A_CASE: tuple[Kind, ...] = ("study", "case.waiting", "case.done", "case.reopened")


def segmentation_id(decision_id: str) -> str:
    """It follows from the decision's, so that a report can point to the Segmentation."""
    return uuid.uuid5(uuid.NAMESPACE_OID, f"segmentation {decision_id}").hex


def queue_segmentation(connection: Connection, about: About, decision_id: str) -> None:
    """Unless this decision's has been queued before."""
    its_id = segmentation_id(decision_id)
    if not direct.run(connection, "SELECT 1 FROM outbox WHERE id = :id", id=its_id):
        outbox.add(connection, "dicom", "segmentation", about, id=its_id)


def queue_verdict(
    connection: Connection, kind: Kind, about: About, decision: AnyRow, verdict: SignedVerdict | None
) -> None:
    if decision.task == "mask" and verdict and verdict.value == ACCEPT:  # none went out if the model abstained
        queue_segmentation(connection, about, decision.id)
    earlier = _queued(connection, ON_AN_IMAGE, tables.outbox.c.arrival == about.arrival)
    if not earlier:
        studies = _queued(connection, ["study"], tables.outbox.c.case == about.case)
        earlier = [row for row in studies if about.arrival in outbox.detail_of(row).arrivals]
    outbox.add(connection, "dicom", kind, about, Detail(verdicts=[verdict], predecessors=_last_id(earlier)))


def queue_case(
    connection: Connection, kind: Kind, case: int, report: CaseReport, arrived: Sequence[AnyRow], *, was_closed: bool
) -> None:
    """A case is nearly always one study. Where it is not, each gets a report that names only its own images."""
    studies = _by_study([row for row in arrived if row.report_per])
    for rows in studies:
        about = About.a_case(case, rows[0].number)
        reported = _without_the_mended(rows)
        detail = Detail(arrivals=[row.number for row in reported], case=report)
        lists_its_images = was_closed and any(row.report_per == "study" for row in rows)
        if lists_its_images:
            verdicts = [_verdict_on(connection, row) for row in reported]
            _queue_on_a_study(connection, "study", about, detail.model_copy(update={"verdicts": verdicts}))
        # The list of a study's images is the machine's, so a call that people made goes in a report of its own.
        needs_its_own = bool(report.readers) or not lists_its_images
        has_a_part_in_it = any(row.decision for row in rows)
        if needs_its_own and has_a_part_in_it and _is_news(connection, about, report):
            _queue_on_a_study(connection, kind, about, detail)


def _by_study(arrived: Sequence[AnyRow]) -> list[list[AnyRow]]:
    studies: dict[tuple[str, str], list[AnyRow]] = defaultdict(list)
    for row in arrived:
        arrival = arrivals.content_of(row.content)
        studies[arrival.patient, arrival.header["StudyInstanceUID"]].append(row)
    return list(studies.values())


def _without_the_mended(arrived: Sequence[AnyRow]) -> list[AnyRow]:
    """An instance that could not be read may have come again, whole."""
    keys = [arrivals.content_of(row.content).key for row in arrived]
    decided = {key for key, row in zip(keys, arrived, strict=True) if row.decision}
    return [row for key, row in zip(keys, arrived, strict=True) if row.decision or key not in decided]


def _is_news(connection: Connection, about: About, report: CaseReport) -> bool:
    """Under a model that makes calls: the case is done, or a call that went out stands no more."""
    if report.state == "done":
        return report.call_label is not None
    earlier = _queued(connection, ON_A_CASE, tables.outbox.c.arrival == about.arrival)
    last_word = outbox.detail_of(earlier[-1]).case if earlier else None
    return last_word is not None and last_word.call is not None


def _queue_on_a_study(connection: Connection, kind: Kind, about: About, detail: Detail) -> None:
    """It follows the last report on the study. The first follows the last report on each of its images."""
    predecessors = _last_id(_queued(connection, ON_A_CASE, tables.outbox.c.arrival == about.arrival))
    if not predecessors:
        latest = {row.arrival: row.id for row in _queued(connection, ON_AN_IMAGE, tables.outbox.c.case == about.case)}
        predecessors = [latest[arrival] for arrival in detail.arrivals if arrival in latest]
    outbox.add(connection, "dicom", kind, about, detail.model_copy(update={"predecessors": predecessors}))


def _verdict_on(connection: Connection, arrival: AnyRow) -> SignedVerdict | None:
    is_read = select(tables.verdicts).filter_by(image=arrival.image, question=decisions.c.question).exists()
    query = select(decisions.c.question, *OF_ITS_TASK).join_from(decisions, models)
    decision = connection.execute(query.where(decisions.c.number == arrival.decision, is_read)).first()
    if decision is None:
        return None
    return panels.of(connection, arrival.image, decision.question).signed_verdict(task_of(decision))


def _queued(connection: Connection, kinds: Sequence[Kind], about: ColumnElement[bool]) -> Sequence[AnyRow]:
    """Delivered or not, oldest first."""
    reports = tables.outbox
    query = select(reports).where(about, reports.c.destination == "dicom", reports.c.kind.in_(kinds))
    return connection.execute(query.order_by(reports.c.number)).all()


def _last_id(reports: Sequence[AnyRow]) -> list[str]:
    return [row.id for row in reports[-1:]]
