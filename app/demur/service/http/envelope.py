"""What surrounds every request: an id, the check of its site, a count, and a last catch for errors."""

import re
import time
import uuid
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.service.http.problems import path_within_app, respond_to_error
from demur.service.http.sites import Sites
from demur.serving.metrics import Metrics
from demur.serving.settings import ROOT_PATH, Settings

USABLE_ID = re.compile(r"[ -~]{1,200}")
REDIRECT = 307


class Envelope:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics
        self.root_path, self.sites = settings.root_path, Sites(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        arrival, has_responded = time.perf_counter(), False
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}

        offered_id = headers.get("x-request-id", "")
        state = scope.setdefault("state", {})
        state["request_id"] = offered_id if USABLE_ID.fullmatch(offered_id) else uuid.uuid4().hex
        state["warnings"] = []

        prefix = self.root_path or headers.get("x-forwarded-prefix", "").rstrip("/")
        if prefix and not scope.get("root_path") and re.fullmatch(ROOT_PATH, prefix):
            scope["root_path"] = prefix  # so that /docs finds its way back through the proxy

        async def send_marked(message: Message) -> None:
            nonlocal has_responded
            if message["type"] == "http.response.start":
                has_responded = True
                _mark(message, scope)
                route = getattr(scope.get("route"), "path", "other")  # the template, never the client's text
                self.metrics.count_request(route, message["status"], time.perf_counter() - arrival)
            await send(message)

        try:
            own_address, _ = scope.get("server") or (None, None)
            self.sites.require_known_host(path_within_app(scope), headers, own_address)
            self.sites.require_own_site(scope["method"], headers)
            return await self.app(scope, receive, send_marked)
        except Exception as error:
            if has_responded:
                raise
            response = await respond_to_error(Request(scope), error)
            return await response(scope, receive, send_marked)


def _mark(response: Message, scope: Scope) -> None:
    response["headers"] = [
        *response.get("headers", []),
        (b"x-request-id", scope["state"]["request_id"].encode()),
        (b"x-content-type-options", b"nosniff"),
        *((b"warning", f'299 - "{warning}"'.encode()) for warning in scope["state"]["warnings"]),
    ]
    if response["status"] == REDIRECT and "route" not in scope:
        MutableHeaders(scope=response)["location"] = _with_the_other_ending(scope)


def _with_the_other_ending(scope: Scope) -> str:
    """The router redirects `/predict/` to `/predict`. Only a relative address survives whatever a proxy rewrites."""
    path, query = quote(scope["path"]), scope["query_string"].decode("latin-1")
    bare = path.rstrip("/")
    last_part, slashes = bare.rpartition("/")[2], len(path) - len(bare)
    target = "../" * slashes + last_part if slashes else f"./{last_part}/"
    return f"{target}?{query}" if query else target
