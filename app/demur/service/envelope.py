"""What surrounds every request: an id, a count, and a last catch for errors."""

import re
import time
import uuid

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.service.metrics import Metrics
from demur.service.problems import respond_to_error
from demur.service.settings import ROOT_PATH

USABLE_ID = re.compile(r"[ -~]{1,200}")


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics, root_path: str = "") -> None:
        self.app, self.metrics, self.root_path = app, metrics, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, arrival, status = Request(scope), time.perf_counter(), None
        offered = request.headers.get("x-request-id", "")
        request.state.request_id = offered if USABLE_ID.fullmatch(offered) else uuid.uuid4().hex
        prefix = self.root_path or request.headers.get("x-forwarded-prefix", "").rstrip("/")
        if not scope.get("root_path") and re.fullmatch(ROOT_PATH, prefix):
            scope["root_path"] = prefix  # so that /docs finds its way back through the proxy
        replaced = False

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers["x-request-id"] = request.state.request_id
                headers["x-content-type-options"] = "nosniff"
                self._count(scope, status, time.perf_counter() - arrival)
            await send(message)

        async def fail(error: Exception) -> None:
            await (await respond_to_error(request, error))(scope, receive, send_marked)

        async def send_checked(message: Message) -> None:
            nonlocal replaced
            if _is_body_limit_refusal(message):
                replaced = True
                await fail(HTTPException(413, "Content Too Large"))
            elif not replaced:
                await send_marked(message)

        try:
            return await self.app(scope, receive, send_checked)
        except Exception as error:
            if status is not None:
                raise
            return await fail(error)

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")  # the template, never the client's text
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)


def _is_body_limit_refusal(message: Message) -> bool:
    """Starlette's body limit answers by itself, in plain text."""
    return message.get("status") == 413 and "text/plain" in MutableHeaders(scope=message).get("content-type", "")
