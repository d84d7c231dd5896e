"""The routes of cases: list, read, close and erase them."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from demur.errors import DatabaseError
from demur.review import calls, case_report, erasure, files, worklist
from demur.schema.cases import CasePage, CaseState
from demur.schema.review import CaseReport, Erasure
from demur.service.http.access import OperatorRoute, RecordRoute, core_of
from demur.service.http.options import CaseId, Name
from demur.service.routes.review import After, Limit, database_of, record_router, reviewer_of

SCRUB_SECONDS = 2
NOT_YET_SCRUBBED = "The case is erased. It leaves the database's files once a backup, or other such use, has ended."
ALL_IMAGES = 2**31

case_routers = for_any_key, for_operators = [record_router(kind) for kind in (RecordRoute, OperatorRoute)]


@for_any_key.get("/cases")
def list_cases(
    request: Request,
    state: CaseState | None = None,
    model: Name | None = None,
    newest_first: bool = False,
    limit: Limit = 50,
    after: After = 0,
) -> CasePage:
    """Cases that are open, waiting or done, oldest first."""
    wanted = worklist.Wanted(state, model or None, newest_first)
    with database_of(request).reading() as connection:
        return worklist.page(connection, wanted, after, limit, request.app.state.settings.case_overdue_seconds)


@for_any_key.get("/cases/{case:path}")
def case(
    request: Request,
    case: CaseId,
    model: Name | None = None,
    include: Annotated[Literal["images"] | None, Query(description="`images` adds `image_list`.")] = None,
    limit: Annotated[int, Query(ge=1, description="How many images to list.")] = ALL_IMAGES,
) -> CaseReport:
    """Its call, its counts and shares by label with verdicts merged in, and what still waits."""
    with database_of(request).reading() as connection:
        listed = limit if include else 0
        return case_report.report(connection, case, model or None, reviewer=reviewer_of(request), images_listed=listed)


@for_any_key.post("/cases/{case:path}/close")
def close_case(request: Request, case: CaseId, model: Name | None = None) -> CaseReport:
    """No more images will come. The case gets its call, or what a person must see is queued."""
    database = database_of(request)
    with database.writing() as connection:
        spare = calls.close(connection, case, model or None, request.state.caller.name)
    files.delete_unless_needed(database, spare)
    with database.reading() as connection:
        return case_report.report(connection, case, model or None, reviewer=reviewer_of(request))


@for_operators.delete("/cases/{case:path}")
def erase_case(request: Request, response: Response, case: CaseId) -> Erasure:
    """Erase the case's id, its images, their hashes, the comments on them, and its results in the outbox."""
    database = database_of(request)
    with database.writing() as connection:
        erased = erasure.erase(connection, case)
    core_of(request).oversight.forget_case(case)
    with suppress(DatabaseError):  # it is erased all the same, and the keeper scrubs as soon as it can
        database.scrub(SCRUB_SECONDS)
    if database.holds_deleted_data:
        response.headers["Warning"] = f'299 - "{NOT_YET_SCRUBBED}"'
    return erased
