"""The routes of the review database: the queue, and decisions with their verdicts."""

import asyncio
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response

from demur.errors import NotFoundError
from demur.images import Preprocessing
from demur.images.decoding import Job
from demur.images.display import ForDisplay
from demur.review import decisions, files, outlines, queue, recent, verdicts
from demur.review.database import Database
from demur.schema.review import DecisionRecord, NewVerdict, ReadingPage, ReviewPage
from demur.service.http.access import KeyedRoute, RecordRoute, ReviewerRoute, core_of
from demur.service.http.openapi import BINARY, problems
from demur.service.http.options import CaseId, Name
from demur.serving.reviewed import Reviewed

Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[int, Query(ge=0, lt=2**63)]
Holder = Annotated[Name, Query(description="Tells apart the pages or programs that share one key.")]
ReadingId = Annotated[UUID | None, Query(description="Made by the sender, so that a repeated request counts once.")]
AsLook = Annotated[bool, Query(description="The image was claimed as a `look`, so the reading is not blind.")]
KeepLate = Annotated[bool, Query(description="With `replace=false`: keep it beside a verdict that stands already.")]


def record_router(route_class: type[KeyedRoute]) -> APIRouter:
    responses = problems(400, 401, 403, 404, 409, 413, 422, 503)
    return APIRouter(tags=["review"], route_class=route_class, responses=responses)


review_routers = for_reviewers, for_any_key = [record_router(kind) for kind in (ReviewerRoute, RecordRoute)]


@for_reviewers.get("/reviews")
def reviews(
    request: Request,
    model: Name | None = None,
    case: CaseId | None = None,
    limit: Limit = 50,
    after: After = 0,
) -> ReviewPage:
    """What waits for a person, oldest first, or a closed case's looks first. To work beside others, claim."""
    with database_of(request).reading() as connection:
        return queue.page(connection, _wanted(request, model, case), after, limit)


@for_reviewers.post("/reviews/claim")
def claim(
    request: Request, model: Name | None = None, case: CaseId | None = None, limit: Limit = 1, holder: Holder = ""
) -> ReviewPage:
    """Take the oldest images that no one else holds. Asking again renews the hold; otherwise it lapses."""
    wanted, seconds = _wanted(request, model, case), request.app.state.settings.review_hold_seconds
    with database_of(request).writing() as connection:
        return queue.claim(connection, wanted, _holder(request, holder), limit, seconds)


@for_reviewers.get("/readings")
def own_readings(request: Request, limit: Limit = 50, after: After = 0) -> ReadingPage:
    """The caller's own readings, newest first, each with the verdict that stands."""
    with database_of(request).reading() as connection:
        return recent.page(connection, request.state.caller.name, after, limit)


@for_any_key.get("/decisions/{decision_id}")
def decision(request: Request, decision_id: Name) -> DecisionRecord:
    """One decision with its readings and its verdict."""
    with database_of(request).reading() as connection:
        return decisions.record_of(connection, decision_id, reviewer=reviewer_of(request))


@for_reviewers.get(
    "/decisions/{decision_id}/image", response_class=Response, responses={200: {"content": {"image/png": BINARY}}}
)
async def image(request: Request, decision_id: Name) -> Response:
    """The image as a PNG, whatever its format, and without its metadata."""

    def fetch() -> tuple[bytes, Preprocessing, int]:
        with database_of(request).reading() as connection:
            row = decisions.find(connection, decision_id)
            return (
                files.content_of(connection, row.image),
                Preprocessing.model_validate_json(row.preprocessing),
                row.frame,
            )

    content, preprocessing, frame = await asyncio.to_thread(fetch)
    job = Job(content, ForDisplay.like(preprocessing), frame, request.app.state.settings.max_pixels)
    return Response(await core_of(request).picture(job), media_type="image/png")


@for_reviewers.get(
    "/decisions/{decision_id}/mask", response_class=Response, responses={200: {"content": {"image/png": BINARY}}}
)
def mask(request: Request, decision_id: Name) -> Response:
    """The outline that a reader judges, as a PNG. It does not show how sure the model was."""
    with database_of(request).reading() as connection:
        row = decisions.find(connection, decision_id)
        png = outlines.content_of(connection, row.image, row.question)
    if png is None:
        raise NotFoundError("This decision has no mask: its model draws none, or its image is not stored.")
    return Response(png, media_type="image/png")


@for_reviewers.put("/decisions/{decision_id}/verdict")
def give_verdict(
    request: Request,
    decision_id: Name,
    verdict: NewVerdict,
    replace: bool = True,
    keep_late: KeepLate = False,
    as_look: AsLook = False,
    reading_id: ReadingId = None,
) -> DecisionRecord:
    """Give or correct a reading. A null label is "cannot tell". Unless it may `replace` a verdict, that is a 409."""
    caller, core, rules = request.state.caller, core_of(request), reviewed_of(request).second_reading
    sending = verdicts.Sending(
        replace=replace,
        keep_late=keep_late,
        as_look=as_look,
        reading_id=_as_text(reading_id),
        by_an_operator=caller.role == "operator",
    )
    with database_of(request).writing() as connection:
        agrees_with = verdicts.give(connection, decision_id, verdict, caller.name, sending, rules)
        record = decisions.record_of(connection, decision_id)
    for predictor in core.registry:
        if core.auditor and predictor.name in agrees_with:
            core.auditor.after_a_verdict(predictor, agrees=agrees_with[predictor.name])
    return record


@for_reviewers.delete("/decisions/{decision_id}/verdict")
def withdraw_verdict(
    request: Request, decision_id: Name, holder: Holder = "", reading_id: ReadingId = None
) -> DecisionRecord:
    """Take your own reading back. It stays in the history. If no one else's stands, the image waits again."""
    caller, seconds = request.state.caller, request.app.state.settings.review_hold_seconds
    with database_of(request).writing() as connection:
        verdicts.withdraw(connection, decision_id, caller.name, _holder(request, holder), seconds, _as_text(reading_id))
        return decisions.record_of(connection, decision_id, reviewer=reviewer_of(request))


def database_of(request: Request) -> Database:
    return reviewed_of(request).database


def reviewer_of(request: Request) -> str | None:
    """The caller's name, if their key may only review. Then they are shown no opinion before their own."""
    caller = request.state.caller
    return str(caller.name) if caller.role == "reviewer" else None


def reviewed_of(request: Request) -> Reviewed:
    oversight = core_of(request).oversight
    assert isinstance(oversight, Reviewed), "these routes exist only with a database"
    return oversight


def _wanted(request: Request, model: str | None, case: str | None) -> queue.Wanted:
    return queue.Wanted(model or None, case or None, request.state.caller.name)


def _as_text(reading_id: UUID | None) -> str | None:
    return None if reading_id is None else str(reading_id)


def _holder(request: Request, token: str) -> str:
    return f"{request.state.caller.name}:{token}"
