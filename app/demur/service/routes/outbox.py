"""The routes of the outbox: what waits for a PACS, an inbox or a webhook, and sending it again."""

from datetime import UTC, datetime

from fastapi import Request

from demur.review import cases, deliveries
from demur.schema.outbox import DeliveryPage, Destination, OutboxReport, Requeued
from demur.service.http.access import ModelRoute, OperatorRoute
from demur.service.http.options import CaseId, Name
from demur.service.routes.review import After, Limit, database_of, record_router

outbox_routers = for_the_status_page, for_operators = [record_router(kind) for kind in (ModelRoute, OperatorRoute)]


@for_the_status_page.get("/outbox")
def outbox_report(request: Request) -> OutboxReport:
    """For each destination, how many results wait and why. It names no patient."""
    doors = request.app.state.doors
    with database_of(request).reading() as connection:
        destinations = deliveries.report(connection, request.app.state.settings.destinations)
    inbox = doors.inbox.report() if doors and doors.inbox else None
    return OutboxReport(time=datetime.now(UTC), destinations=destinations, inbox=inbox)


@for_operators.get("/outbox/results")
def list_deliveries(request: Request, case: CaseId | None = None, limit: Limit = 50, after: After = 0) -> DeliveryPage:
    """The results that wait, or all of one case's."""
    with database_of(request).reading() as connection:
        number = None if case is None else cases.number_of(connection, case)
        return deliveries.page(connection, number, after, limit)


@for_operators.post("/outbox/send")
def send_again(request: Request, case: CaseId | None = None, destination: Destination | None = None) -> Requeued:
    """Try now whatever waits. With a case, send all of its results again, under the ids and UIDs that they had."""
    with database_of(request).writing() as connection:
        number = None if case is None else cases.number_of(connection, case)
        results = deliveries.send_again(connection, number, destination)
    _wake_the_couriers(request)
    return Requeued(results=results)


@for_operators.post("/outbox/results/{id}/send")
def send_one_again(request: Request, id: Name) -> Requeued:
    """Whether it waits, was delivered or was given up."""
    with database_of(request).writing() as connection:
        deliveries.send_one_again(connection, id)
    _wake_the_couriers(request)
    return Requeued(results=1)


@for_operators.post("/outbox/results/{id}/give-up", status_code=204)
def give_up(request: Request, id: Name) -> None:
    """Stop trying a result that its destination will never take, so that the later ones of its case go ahead."""
    with database_of(request).writing() as connection:
        deliveries.give_up(connection, id, request.state.caller.name)


def _wake_the_couriers(request: Request) -> None:
    for courier in request.app.state.doors.couriers if request.app.state.doors else []:
        courier.try_now()
