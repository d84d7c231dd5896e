"""What an operator sees behind the audit's figures: its disagreements, its readers, and pictures of a drift."""

from fastapi import Request

from demur.decision import DEFAULT_SOURCE
from demur.errors import NotFoundError
from demur.review import disagreements, panels, pictures
from demur.schema.readers import DisagreementPage, Pictures, ReadersReport
from demur.service.http.access import OperatorRoute, core_of
from demur.service.http.options import SourceName
from demur.service.routes.review import After, Limit, database_of, record_router, reviewed_of
from demur.watch.agreement import readers_report

readers_router = record_router(OperatorRoute)


@readers_router.get("/models/{name}/disagreements")
def list_disagreements(
    request: Request, name: str, limit: Limit = 50, after: After = 0, only_waiting: bool = False
) -> DisagreementPage:
    """Audited answers of the present version on which a reader differs from the model."""
    model = core_of(request).registry.get(name).info
    with database_of(request).reading() as connection:
        return disagreements.page(connection, model, request.state.caller.name, after, limit, only_waiting=only_waiting)


@readers_router.get("/models/{name}/readers")
def readers(request: Request, name: str) -> ReadersReport:
    """How far its readers have lately agreed with each other, and what first readers miss."""
    model = core_of(request).registry.get(name).info
    with database_of(request).reading() as connection:
        images = panels.read_again(connection, model.name)
    return readers_report(images, several_readers=reviewed_of(request).second_reading is not None)


@readers_router.get("/models/{name}/pictures")
def drift_pictures(request: Request, name: str, source: SourceName = DEFAULT_SOURCE) -> Pictures:
    """Decisions whose images show a source before and after it lost its guarantee."""
    core = core_of(request)
    core.oversight.refresh()
    model = core.registry.get(name).info
    alarm = core.oversight.standing.withdrawn(model).get(source)
    if alarm is None:
        raise NotFoundError(f"The source {source!r} has not drifted under this version of {name}.")
    with database_of(request).reading() as connection:
        sound = [each for each in pictures.sources(connection) if core.oversight.status_of(model, each).status == "ok"]
        return pictures.around(connection, alarm, sound)
