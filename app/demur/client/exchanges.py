"""Each request that the clients make, and how its reply is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar
from urllib.parse import quote

import httpx
from PIL import Image
from pydantic import BaseModel, ValidationError

from demur.client.caution import with_caution
from demur.client.errors import OF_A_MODEL, OF_A_PREDICTION, OF_ANY_REQUEST, ClientError, ServerError
from demur.client.images import ImageInput, at_frame, encode
from demur.schema import ModelInfo, ModelList, Prediction, Problem
from demur.schema.cases import CasePage
from demur.schema.readers import DisagreementPage, ReadersReport
from demur.schema.review import CaseReport, DecisionRecord, Erasure, ReviewPage
from demur.schema.shadow import ShadowReport
from demur.schema.watch import WatchReport

Reply = TypeVar("Reply")


class PredictOptions(TypedDict, total=False):
    model: str | None  # default: the server's first
    top_k: int | None
    frame: int | None
    draws: bool  # also return the T x classes table
    request_id: str | None
    source: str | None  # the device or site that made the image
    case: str | None  # the slide, study or patient that it belongs to


@dataclass(frozen=True)
class Exchange(Generic[Reply]):
    """A request, with the type of its reply and the error for each status."""

    reply: type[Reply]
    method: str
    url: str
    query: Mapping[str, object] = field(default_factory=dict)
    body: Mapping[str, Any] = field(default_factory=dict)  # further arguments for httpx
    errors: Mapping[int, type[ClientError]] = field(default_factory=lambda: OF_ANY_REQUEST)

    @property
    def arguments(self) -> dict[str, Any]:
        query = {name: value for name, value in self.query.items() if value is not None}
        return {"method": self.method, "url": self.url, "params": query, **self.body}

    def read(self, response: httpx.Response) -> Reply:
        content: Any = response.content
        try:
            if response.status_code == 200:
                reply: Reply = self.reply.model_validate_json(content) if issubclass(self.reply, BaseModel) else content
                return with_caution(reply)
            problem = Problem.model_validate_json(content)
        except ValidationError:  # a proxy's page, perhaps
            problem = None
        message = (
            problem.detail if problem else f"The server sent status {response.status_code}, and no reply of Demur's."
        )
        raise self.errors.get(response.status_code, ServerError)(message, problem)


def predict(image: ImageInput, options: PredictOptions) -> Exchange[Prediction]:
    """The image goes as the raw body, so its name stays here."""
    if unknown := options.keys() - PredictOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    if isinstance(image, Image.Image):
        image, options = at_frame(image, options.get("frame")), options | {"frame": None}
    model, request_id = options.get("model"), options.get("request_id")
    query = {name: options.get(name) for name in ("top_k", "frame", "source", "case")}
    query["include"] = "samples" if options.get("draws") else None
    headers = {"Content-Type": "application/octet-stream"} | ({"X-Request-ID": request_id} if request_id else {})
    url = _path("models", model, "predict") if model else "predict"
    return Exchange(Prediction, "POST", url, query, {"headers": headers, "content": encode(image)}, OF_A_PREDICTION)


def models() -> Exchange[ModelList]:
    return Exchange(ModelList, "GET", "models", errors=OF_A_MODEL)


def watch(model: str) -> Exchange[WatchReport]:
    return Exchange(WatchReport, "GET", _path("models", model, "watch"), errors=OF_A_MODEL)


def reload(model: str, reinstate: bool, reason: str) -> Exchange[ModelInfo]:
    query = {"reinstate": "true" if reinstate else None}
    return Exchange(
        ModelInfo,
        "POST",
        _path("models", model, "reload"),
        query,
        {"json": {"reason": reason}} if reason else {},
        OF_A_MODEL,
    )


def ruling(model: str, action: str, reason: str, source: str | None = None) -> Exchange[WatchReport]:
    body = {"json": {"reason": reason}}
    return Exchange(WatchReport, "POST", _path("models", model, action), {"source": source}, body, OF_A_MODEL)


def shadow(model: str) -> Exchange[ShadowReport]:
    return Exchange(ShadowReport, "GET", _path("models", model, "shadow"))


def promote(model: str, version: str, reason: str) -> Exchange[ModelInfo]:
    """The version makes a retry harmless."""
    body = {"json": {"version": version, "reason": reason}}
    return Exchange(ModelInfo, "POST", _path("models", model, "promote"), body=body)


def disagreements(model: str, **query: object) -> Exchange[DisagreementPage]:
    return Exchange(DisagreementPage, "GET", _path("models", model, "disagreements"), query)


def readers(model: str) -> Exchange[ReadersReport]:
    return Exchange(ReadersReport, "GET", _path("models", model, "readers"))


def reviews(**query: object) -> Exchange[ReviewPage]:
    return Exchange(ReviewPage, "GET", "reviews", query)


def claim(**query: object) -> Exchange[ReviewPage]:
    return Exchange(ReviewPage, "POST", "reviews/claim", query)


def decision(decision_id: str) -> Exchange[DecisionRecord]:
    return Exchange(DecisionRecord, "GET", _path("decisions", decision_id))


def image(decision_id: str) -> Exchange[bytes]:
    return Exchange(bytes, "GET", _path("decisions", decision_id, "image"))


def mask(decision_id: str) -> Exchange[bytes]:
    return Exchange(bytes, "GET", _path("decisions", decision_id, "mask"))


def give_verdict(
    decision_id: str, label: str | Mapping[str, bool | None] | None, comment: str | None
) -> Exchange[DecisionRecord]:
    said = {"findings": dict(label)} if isinstance(label, Mapping) else {"label": label}
    verdict = {**said, "comment": comment}
    return Exchange(DecisionRecord, "PUT", _path("decisions", decision_id, "verdict"), body={"json": verdict})


def withdraw_verdict(decision_id: str) -> Exchange[DecisionRecord]:
    return Exchange(DecisionRecord, "DELETE", _path("decisions", decision_id, "verdict"))


def cases(**query: object) -> Exchange[CasePage]:
    return Exchange(CasePage, "GET", "cases", query)


def case(case: str, model: str | None, images: bool) -> Exchange[CaseReport]:
    return Exchange(CaseReport, "GET", _path("cases", case), {"model": model, "include": "images" if images else None})


def close_case(case: str, model: str | None) -> Exchange[CaseReport]:
    return Exchange(CaseReport, "POST", _path("cases", case, "close"), {"model": model})


def erase_case(case: str) -> Exchange[Erasure]:
    return Exchange(Erasure, "DELETE", _path("cases", case))


def _path(*parts: str) -> str:
    """An id of dots alone would be taken for a step up the path, so its dots are escaped too."""
    return "/".join(quote(part, safe="") if part.strip(".") else part.replace(".", "%2E") for part in map(str, parts))
