"""A result from the outbox with all that it points to. It is plain data, which can go to another process."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, select

from demur.decision import Arrival, Header
from demur.images.files import printable
from demur.review import arrivals, outbox, tables
from demur.review.decisions import CASE_ID
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.outbox import Detail
from demur.review.tables import ERASED, cases, decisions, images, models
from demur.schema import Prediction
from demur.schema.outbox import DicomIds, ImageResult, Kind, Result
from demur.schema.review import Verdict
from demur.tasks import Task
from demur.watch.readers import SignedVerdict

# Made once, since building a query costs more than running it.
WAITING_RESULT = (
    select(tables.outbox, CASE_ID).outerjoin(cases).where(tables.outbox.c.id == bindparam("id"), outbox.WAITS)
)
ARRIVAL = select(tables.arrivals, images.c.sha256).join(images).where(tables.arrivals.c.number == bindparam("number"))
DECISION = (
    select(decisions, *OF_ITS_TASK, images.c.sha256)
    .select_from(decisions.join(models).join(images))
    .where(decisions.c.number == bindparam("number"))
)


@dataclass(frozen=True, repr=False)
class ReportedImage:
    source: str
    model: str
    sha256: str | None
    arrival: Arrival | None = None  # if it came by DICOM or from the inbox
    reason: str | None = None  # why it has no decision, and so none of the rest
    task: Task | None = None
    prediction: Prediction | None = None
    verdict: SignedVerdict | None = None

    @property
    def header(self) -> Header:
        return self.arrival.header if self.arrival else {}

    def as_sent(self, case: str | None, *, with_mask: bool) -> ImageResult:
        arrival, prediction = self.arrival, self.prediction
        if with_mask and arrival and prediction and prediction.mask:
            mask = prediction.mask.model_copy(update={"png": arrival.mask_png})
            prediction = prediction.model_copy(update={"mask": mask})
        verdict = dicom = None
        if self.verdict and self.task:
            answer = self.task.as_verdict(self.verdict.value)
            verdict = Verdict(**answer, reviewer=self.verdict.readers[-1], time=self.verdict.time)
        if header := self.header:
            study, series, instance = (header[f"{level}InstanceUID"] for level in ("Study", "Series", "SOP"))
            dicom = DicomIds(study=study, series=series, instance=instance)
        return ImageResult(
            decision_id=prediction and prediction.decision_id,
            case=case,
            source=self.source,
            model=self.model,
            image_sha256=self.sha256,
            file=printable(arrival.file) if arrival and arrival.file else None,
            dicom=dicom,
            prediction=prediction,
            verdict=verdict,
            reason=self.reason,
        )


@dataclass(frozen=True, repr=False)
class Parcel:
    id: str
    number: int
    kind: Kind
    time: datetime
    case: str | None
    images: list[ReportedImage]
    detail: Detail

    def as_sent(self, *, with_mask: bool = False) -> Result:
        of_the_case = self.detail.case and self.detail.case.model_copy(update={"case": self.case})
        data = self.detail.event or of_the_case or self.images[0].as_sent(self.case, with_mask=with_mask)
        return Result(id=self.id, type=self.kind, timestamp=self.time, data=data)


def read(connection: Connection, id: str) -> Parcel | None:
    """None if it waits no more."""
    row = connection.execute(WAITING_RESULT, {"id": id}).first()
    if row is None:
        return None
    detail = outbox.detail_of(row)
    if row.arrival is not None:
        reported = [_arrived(connection, number) for number in detail.arrivals or [row.arrival]]
    else:
        reported = [] if row.decision is None else [_decided(connection, row.decision)]
    if detail.verdicts:
        reported = [replace(image, verdict=verdict) for image, verdict in zip(reported, detail.verdicts, strict=True)]
    return Parcel(row.id, row.number, row.kind, datetime.fromtimestamp(row.time, UTC), row.case_id, reported, detail)


def _arrived(connection: Connection, number: int) -> ReportedImage:
    row = connection.execute(ARRIVAL, {"number": number}).one()
    arrival = arrivals.content_of(row.content)
    if row.decision is None:
        return ReportedImage(row.source, row.model, row.sha256, arrival, row.reason)
    return replace(_decided(connection, row.decision), arrival=arrival)


def _decided(connection: Connection, number: int) -> ReportedImage:
    row = connection.execute(DECISION, {"number": number}).one()
    prediction = Prediction.model_validate_json(row.prediction)
    sha256 = row.sha256.strip(ERASED) or None
    return ReportedImage(row.source, row.model, sha256, task=task_of(row), prediction=prediction)
