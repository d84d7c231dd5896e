"""Route classes, because FastAPI reads a form before it runs any dependency."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from demur.service.admission import SMALL_BODY, Admission, Ticket
from demur.service.keys import ANONYMOUS, Keys, Role
from demur.service.problems import CLIENT_LEFT
from demur.service.settings import Settings

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


JSON_BODY_BYTES = 16_384


class KeyedRoute(APIRoute):
    """Needs a key of one of these roles, once any key is set."""

    roles: tuple[Role, ...]

    def is_guarded(self, keys: Keys) -> bool:
        return keys.guard_the_rest

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            keys: Keys = request.app.state.keys
            authorization = request.headers.get("authorization", "")
            request.state.caller = keys.identify(authorization, self.roles) if self.is_guarded(keys) else ANONYMOUS
            response = await self.run(handler, request)
            response.headers["Cache-Control"] = "no-store"  # or a browser would put patient data on its disk
            return response

        return guarded

    async def run(self, handler: Handler, request: Request) -> Response:
        return await handler(request)


class OperatorRoute(KeyedRoute):
    roles = ("operator",)


class ReviewerRoute(KeyedRoute):
    roles = ("reviewer", "operator")


class RecordRoute(KeyedRoute):
    roles: tuple[Role, ...] = ("client", "reviewer", "operator")


class ModelRoute(RecordRoute):
    """Shows nothing of any patient, so it is open wherever predicting is."""

    def is_guarded(self, keys: Keys) -> bool:
        return keys.guard_predictions


class UploadRoute(ModelRoute):
    """Also needs room in the queue, and ends at the deadline or when the client leaves."""

    roles = ("client", "operator")

    async def run(self, handler: Handler, request: Request) -> Response:
        settings: Settings = request.app.state.settings
        admission: Admission = request.app.state.admission
        with admission.ticket() as ticket:
            declared = int(request.headers.get("content-length", 0))
            if declared <= settings.max_body_bytes:  # a larger one gets its 413
                admission.require_room(images=1, size=declared, is_large=declared > SMALL_BODY)
            request.state.ticket = ticket
            _ignore_type_unless_multipart(request)
            return await _Exchange(request.receive, settings, admission, ticket).run(handler, request)


class _Exchange:
    """One timer covers a stalled upload, the deadline and a client that left."""

    def __init__(self, receive: Receive, settings: Settings, admission: Admission, ticket: Ticket) -> None:
        self._receive, self.settings, self.admission, self.ticket = receive, settings, admission, ticket
        self.now = asyncio.get_running_loop().time
        self.deadline = self.now() + settings.request_timeout_seconds
        self.timer = asyncio.timeout_at(self.deadline)
        self.received = 0
        self.left = False
        self.watcher: asyncio.Task[None] | None = None  # from the end of the upload on

    async def run(self, handler: Handler, request: Request) -> Response:
        try:
            async with self.timer:
                return await handler(Request(request.scope, self.receive))
        except TimeoutError:
            raise self._why_time_ran_out() from None
        finally:
            if self.watcher:
                self.watcher.cancel()

    async def receive(self) -> Message:
        self._end_at(min(self.deadline, self.now() + self.settings.upload_timeout_seconds))
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(CLIENT_LEFT, "The client left.")
        self.received += len(message.get("body", b""))
        self.admission.extend(self.ticket, size=self.received)  # only what has come, so that slow uploads hold little
        if not message.get("more_body"):
            self.admission.extend(self.ticket, images=1)
            self._end_at(self.deadline)
            self.watcher = asyncio.create_task(self._watch())
        return message

    async def _watch(self) -> None:
        self.left = (await self._receive())["type"] == "http.disconnect"
        if self.left:
            self._end_at(self.now())

    def _end_at(self, when: float) -> None:
        if not self.timer.expired():
            self.timer.reschedule(when)

    def _why_time_ran_out(self) -> HTTPException:
        if self.left:
            return HTTPException(CLIENT_LEFT, "The client left.")
        if self.watcher is None:
            return HTTPException(408, "The upload stalled or took too long. Send it again.", {"Connection": "close"})
        seconds = self.settings.request_timeout_seconds
        return HTTPException(504, f"No answer within {seconds:g} s. Try again, or raise DEMUR_REQUEST_TIMEOUT_SECONDS.")


def _ignore_type_unless_multipart(request: Request) -> None:
    """curl labels a raw body as a URL-encoded form, and FastAPI would parse the image as one."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        request.scope["headers"] = [header for header in request.scope["headers"] if header[0] != b"content-type"]
