"""Who sends a request, and whether they may. A route's class checks that, as FastAPI reads a body before all else."""

import asyncio
import hashlib
import hmac
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from demur.service.http.options import warn, warn_of_unknown
from demur.service.http.problems import CLIENT_LEFT
from demur.serving.core import Core
from demur.serving.settings import Settings, name_and_key

Role = Literal["client", "reviewer", "operator"]
Handler = Callable[[Request], Coroutine[Any, Any, Response]]

MAX_JSON_BYTES = 16_384  # of a verdict or a ruling
SETTING: dict[Role, str] = {
    "client": "DEMUR_API_KEYS",
    "reviewer": "DEMUR_REVIEWER_KEYS",
    "operator": "DEMUR_OPERATOR_KEYS",
}


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role | None


ANONYMOUS = Caller("anonymous", None)


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._callers = [
            (_digest(key.get_secret_value().encode()), Caller("client", "client")) for key in settings.api_keys
        ]
        named: dict[Role, list[SecretStr]] = {"reviewer": settings.reviewer_keys, "operator": settings.operator_keys}
        for role, entries in named.items():
            for name, key in map(name_and_key, entries):
                self._callers.append((_digest(key.encode()), Caller(name, role)))
        self.guard_predictions, self.guard_the_rest = bool(settings.api_keys), settings.has_keys

    def owner_of(self, authorization: str) -> Caller | None:
        scheme, _, token = authorization.partition(" ")
        # Digests are all of one length, and every key is tried, so the time taken tells nothing.
        offered = _digest(token.strip(" \t").encode("latin-1"))
        matches = [caller for digest, caller in self._callers if hmac.compare_digest(offered, digest)]
        return matches[0] if matches and scheme.lower() == "bearer" else None

    def identify(self, authorization: str, allowed: Collection[Role]) -> Caller:
        caller = self.owner_of(authorization)
        if caller is None:
            raise HTTPException(
                401, "Send a valid API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"}
            )
        if caller.role not in allowed:
            raise HTTPException(403, f"This needs a key from {' or '.join(SETTING[role] for role in allowed)}.")
        return caller


class KeyedRoute(APIRoute):
    """Needs a key of one of these roles, once any key is set."""

    roles: tuple[Role, ...]

    @classmethod
    def is_guarded(cls, keys: Keys) -> bool:
        return keys.guard_the_rest

    @classmethod
    def admits(cls, keys: Keys, caller: Caller | None) -> bool:
        return not cls.is_guarded(keys) or (caller is not None and caller.role in cls.roles)

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            keys: Keys = request.app.state.keys
            if self.is_guarded(keys):
                request.state.caller = keys.identify(request.headers.get("authorization", ""), self.roles)
            else:
                request.state.caller = ANONYMOUS
            response = await self.run(handler, request)
            response.raw_headers.append((b"cache-control", b"no-store"))  # or a browser would keep patient data
            return response

        return guarded

    async def run(self, handler: Handler, request: Request) -> Response:
        """Warns of whatever the request holds that the route's signature does not name."""
        warn_of_unknown(request, request.query_params, [each.alias for each in self.dependant.query_params])
        if self.body_field is None:
            if int(request.headers.get("content-length", 0)) > len(b"{}"):
                warn(request, "The body was ignored, since this route takes none.")
            return await handler(request)

        request = Request(request.scope, _within_limits(request))
        response = await handler(request)
        annotation = self.body_field.field_info.annotation
        body_model: Any = next(iter(get_args(annotation)), annotation)  # an optional body's is a union with None
        with suppress(ValueError):  # an optional body may be missing, or no JSON
            if isinstance(body := await request.json(), dict):
                warn_of_unknown(request, body, body_model.model_fields)
        return response


class OperatorRoute(KeyedRoute):
    roles = ("operator",)


class ReviewerRoute(KeyedRoute):
    roles = ("reviewer", "operator")


class RecordRoute(KeyedRoute):
    roles: tuple[Role, ...] = ("client", "reviewer", "operator")


class ModelRoute(RecordRoute):
    """Shows nothing of any patient, so it is open wherever predicting is."""

    @classmethod
    def is_guarded(cls, keys: Keys) -> bool:
        return keys.guard_predictions


class UploadRoute(ModelRoute):
    """Reads its own body and options, with `uploads`. So it skips FastAPI's work on a signature."""

    roles = ("client", "operator")

    async def run(self, handler: Handler, request: Request) -> Response:
        response: Response = await self.endpoint(request, **request.path_params)
        return response


ABILITIES: dict[str, type[KeyedRoute]] = {
    "predict": UploadRoute,
    "read_status": ModelRoute,
    "read_cases": RecordRoute,
    "review": ReviewerRoute,
    "operate": OperatorRoute,
}


def core_of(request: Request) -> Core:
    core: Core = request.app.state.core
    return core


async def next_message(request: Request, seconds: float) -> Message:
    """The next piece of the body."""
    try:
        async with asyncio.timeout(seconds):
            message = await request.receive()
    except TimeoutError:
        detail = "The upload stalled or took too long. Send it again."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    if message["type"] == "http.disconnect":
        raise HTTPException(CLIENT_LEFT, "The client left.")
    return message


def _within_limits(request: Request) -> Receive:
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await next_message(request, request.app.state.settings.upload_timeout_seconds)
        size += len(message.get("body", b""))
        if size > MAX_JSON_BYTES:
            raise HTTPException(413, f"The body is over this route's limit of {MAX_JSON_BYTES:,} bytes.")
        return message

    return receive


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
