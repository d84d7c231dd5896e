"""Use a Demur server. Importing this does not import torch.

Any `ClientError` means that there is no answer: treat that image as one for a person.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self, Unpack

import httpx

from demur.client import exchanges
from demur.client.errors import (
    AuthenticationError,
    BusyError,
    ClientError,
    ConnectionFailedError,
    ImageRejectedError,
    NotFoundError,
    RequestRefusedError,
    ServerError,
    UnknownModelError,
)
from demur.client.exchanges import Exchange, PredictOptions, Reply
from demur.client.images import ImageInput
from demur.errors import first_line
from demur.schema import ModelInfo, Prediction
from demur.schema.cases import CasePage, CaseState
from demur.schema.readers import DisagreementPage, ReadersReport
from demur.schema.review import CaseReport, DecisionRecord, Erasure, ReviewPage
from demur.schema.shadow import ShadowReport
from demur.schema.watch import WatchReport

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BusyError",
    "Client",
    "ClientError",
    "ConnectionFailedError",
    "ImageRejectedError",
    "ModelInfo",
    "NotFoundError",
    "Prediction",
    "RequestRefusedError",
    "ServerError",
    "UnknownModelError",
]

# A class, `accept` or `reject` for an outline, or whether each finding is present. None is "cannot tell".
Judgement = str | Mapping[str, bool | None] | None

DEFAULT_URL = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Client:
    """A 503 is retried up to `retries` times, each after the wait that Retry-After names."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 5
    ) -> None:
        self._http, self.retries = httpx.Client(**_connection(url, api_key, timeout)), retries

    def predict(self, image: ImageInput, **options: Unpack[PredictOptions]) -> Prediction:
        return self._send(exchanges.predict(image, options))

    def predict_many(
        self, images: Iterable[ImageInput], *, concurrency: int = 4, **options: Unpack[PredictOptions]
    ) -> list[Prediction | ClientError]:
        """In order, with at most `concurrency` in flight. An image that fails has its error in its place."""

        def attempt(image: ImageInput) -> Prediction | ClientError:
            try:
                return self.predict(image, **options)
            except ClientError as error:
                return error.with_traceback(None)  # which would keep the image in memory

        with ThreadPoolExecutor(concurrency) as pool:
            return list(pool.map(attempt, images))

    def models(self) -> list[ModelInfo]:
        return self._send(exchanges.models()).models

    def watch(self, model: str) -> WatchReport:
        return self._send(exchanges.watch(model))

    def reload(self, model: str, *, reinstate: bool = False, reason: str = "") -> ModelInfo:
        return self._send(exchanges.reload(model, reinstate, reason))

    def reset(self, model: str, source: str, *, reason: str) -> WatchReport:
        return self._send(exchanges.ruling(model, "reset", reason, source))

    def resume(self, model: str, *, reason: str) -> WatchReport:
        return self._send(exchanges.ruling(model, "resume", reason))

    def shadow(self, model: str) -> ShadowReport:
        return self._send(exchanges.shadow(model))

    def promote(self, model: str, version: str, *, reason: str = "") -> ModelInfo:
        return self._send(exchanges.promote(model, version, reason))

    def disagreements(self, model: str, *, limit: int = 50, after: int | None = None) -> DisagreementPage:
        return self._send(exchanges.disagreements(model, limit=limit, after=after))

    def readers(self, model: str) -> ReadersReport:
        return self._send(exchanges.readers(model))

    def reviews(
        self, *, model: str | None = None, case: str | None = None, limit: int = 50, after: int | None = None
    ) -> ReviewPage:
        return self._send(exchanges.reviews(model=model, case=case, limit=limit, after=after))

    def claim(
        self, *, model: str | None = None, case: str | None = None, limit: int = 1, holder: str = ""
    ) -> ReviewPage:
        return self._send(exchanges.claim(model=model, case=case, limit=limit, holder=holder))

    def decision(self, decision_id: str) -> DecisionRecord:
        return self._send(exchanges.decision(decision_id))

    def image(self, decision_id: str) -> bytes:
        return self._send(exchanges.image(decision_id))

    def mask(self, decision_id: str) -> bytes:
        return self._send(exchanges.mask(decision_id))

    def give_verdict(self, decision_id: str, label: Judgement, *, comment: str | None = None) -> DecisionRecord:
        return self._send(exchanges.give_verdict(decision_id, label, comment))

    def withdraw_verdict(self, decision_id: str) -> DecisionRecord:
        return self._send(exchanges.withdraw_verdict(decision_id))

    def cases(
        self, *, state: CaseState | None = None, model: str | None = None, limit: int = 50, after: int | None = None
    ) -> CasePage:
        return self._send(exchanges.cases(state=state, model=model, limit=limit, after=after))

    def case(self, case: str, *, model: str | None = None, images: bool = False) -> CaseReport:
        return self._send(exchanges.case(case, model, images))

    def close_case(self, case: str, *, model: str | None = None) -> CaseReport:
        return self._send(exchanges.close_case(case, model))

    def erase_case(self, case: str) -> Erasure:
        return self._send(exchanges.erase_case(case))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, exchange: Exchange[Reply]) -> Reply:
        for retries_left in range(self.retries, -1, -1):
            with _connecting():
                response = self._http.request(**exchange.arguments)
            if response.status_code != 503 or not retries_left:
                break
            time.sleep(_retry_after(response))
        return exchange.read(response)


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 5
    ) -> None:
        self._http, self.retries = httpx.AsyncClient(**_connection(url, api_key, timeout)), retries

    async def predict(self, image: ImageInput, **options: Unpack[PredictOptions]) -> Prediction:
        return await self._send(await asyncio.to_thread(exchanges.predict, image, options))

    async def predict_many(
        self, images: Iterable[ImageInput], *, concurrency: int = 4, **options: Unpack[PredictOptions]
    ) -> list[Prediction | ClientError]:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        slots = asyncio.Semaphore(concurrency)

        async def attempt(image: ImageInput) -> Prediction | ClientError:
            try:
                async with slots:
                    return await self.predict(image, **options)
            except ClientError as error:
                return error.with_traceback(None)

        return await asyncio.gather(*map(attempt, images))

    async def models(self) -> list[ModelInfo]:
        return (await self._send(exchanges.models())).models

    async def watch(self, model: str) -> WatchReport:
        return await self._send(exchanges.watch(model))

    async def reload(self, model: str, *, reinstate: bool = False, reason: str = "") -> ModelInfo:
        return await self._send(exchanges.reload(model, reinstate, reason))

    async def reset(self, model: str, source: str, *, reason: str) -> WatchReport:
        return await self._send(exchanges.ruling(model, "reset", reason, source))

    async def resume(self, model: str, *, reason: str) -> WatchReport:
        return await self._send(exchanges.ruling(model, "resume", reason))

    async def shadow(self, model: str) -> ShadowReport:
        return await self._send(exchanges.shadow(model))

    async def promote(self, model: str, version: str, *, reason: str = "") -> ModelInfo:
        return await self._send(exchanges.promote(model, version, reason))

    async def disagreements(self, model: str, *, limit: int = 50, after: int | None = None) -> DisagreementPage:
        return await self._send(exchanges.disagreements(model, limit=limit, after=after))

    async def readers(self, model: str) -> ReadersReport:
        return await self._send(exchanges.readers(model))

    async def reviews(
        self, *, model: str | None = None, case: str | None = None, limit: int = 50, after: int | None = None
    ) -> ReviewPage:
        return await self._send(exchanges.reviews(model=model, case=case, limit=limit, after=after))

    async def claim(
        self, *, model: str | None = None, case: str | None = None, limit: int = 1, holder: str = ""
    ) -> ReviewPage:
        return await self._send(exchanges.claim(model=model, case=case, limit=limit, holder=holder))

    async def decision(self, decision_id: str) -> DecisionRecord:
        return await self._send(exchanges.decision(decision_id))

    async def image(self, decision_id: str) -> bytes:
        return await self._send(exchanges.image(decision_id))

    async def mask(self, decision_id: str) -> bytes:
        return await self._send(exchanges.mask(decision_id))

    async def give_verdict(self, decision_id: str, label: Judgement, *, comment: str | None = None) -> DecisionRecord:
        return await self._send(exchanges.give_verdict(decision_id, label, comment))

    async def withdraw_verdict(self, decision_id: str) -> DecisionRecord:
        return await self._send(exchanges.withdraw_verdict(decision_id))

    async def cases(
        self, *, state: CaseState | None = None, model: str | None = None, limit: int = 50, after: int | None = None
    ) -> CasePage:
        return await self._send(exchanges.cases(state=state, model=model, limit=limit, after=after))

    async def case(self, case: str, *, model: str | None = None, images: bool = False) -> CaseReport:
        return await self._send(exchanges.case(case, model, images))

    async def close_case(self, case: str, *, model: str | None = None) -> CaseReport:
        return await self._send(exchanges.close_case(case, model))

    async def erase_case(self, case: str) -> Erasure:
        return await self._send(exchanges.erase_case(case))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, exchange: Exchange[Reply]) -> Reply:
        for retries_left in range(self.retries, -1, -1):
            with _connecting():
                response = await self._http.request(**exchange.arguments)
            if response.status_code != 503 or not retries_left:
                break
            await asyncio.sleep(_retry_after(response))
        return exchange.read(response)


def _connection(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    return {
        "base_url": url,
        "timeout": timeout,
        "headers": {"Authorization": f"Bearer {api_key}"} if api_key else {},
        # A hospital's http_proxy would be sent the images, and cannot reach this machine's loopback.
        "mounts": {f"all://{host}": None for host in LOOPBACK},
        # Shorter than the server's 5 s, so that no request goes out on a connection that it is closing.
        "limits": httpx.Limits(keepalive_expiry=2),
    }


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        raise ConnectionFailedError(f"No response from the server: {first_line(error)}") from error


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return int(seconds) if seconds.isdecimal() else 1
