"""Route classes, because FastAPI reads a form before it runs any dependency."""

import asyncio
import hashlib
import hmac
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from demur.service.admission import Admission, Ticket
from demur.service.problems import CLIENT_LEFT
from demur.service.settings import Settings

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class KeyedRoute(APIRoute):
    """Needs an API key, if any are set."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            _check_key(request)
            return await self.run(handler, request)

        return guarded

    async def run(self, handler: Handler, request: Request) -> Response:
        return await handler(request)


class UploadRoute(KeyedRoute):
    """Also needs room in the queue, and ends at the deadline or when the client leaves."""

    async def run(self, handler: Handler, request: Request) -> Response:
        settings: Settings = request.app.state.settings
        admission: Admission = request.app.state.admission
        with admission.ticket() as ticket:
            declared = int(request.headers.get("content-length", 0))
            admission.extend(ticket, images=1, size=declared if declared <= settings.max_body_bytes else 0)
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
        self.admission.extend(self.ticket, size=self.received)  # a chunked body declared nothing
        if not message.get("more_body"):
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


def _check_key(request: Request) -> None:
    settings: Settings = request.app.state.settings
    if not settings.api_keys:
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    # Digests are all of one length, and every key is tried, so the time taken tells nothing.
    offered = hashlib.sha256(token.strip().encode("latin-1")).digest()
    known = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in settings.api_keys]
    if not sum(hmac.compare_digest(offered, digest) for digest in known) or scheme.lower() != "bearer":
        raise HTTPException(401, "Send a valid API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})


def _ignore_type_unless_multipart(request: Request) -> None:
    """curl labels a raw body as a URL-encoded form, and FastAPI would parse the image as one."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        request.scope["headers"] = [header for header in request.scope["headers"] if header[0] != b"content-type"]
