"""Call a Demur server. Importing this does not import torch.

Any `ClientError` means that there is no answer: treat that image as one for a person.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from PIL import Image
from pydantic import BaseModel, ValidationError

from demur.errors import DemurError, first_line
from demur.schema import ModelInfo, ModelList, Prediction, Problem

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BusyError",
    "Client",
    "ClientError",
    "ConnectionFailedError",
    "ImageRejectedError",
    "ModelInfo",
    "Prediction",
    "ServerError",
    "UnknownModelError",
]

ImageInput = str | PathLike[str] | bytes | Image.Image
Reply = TypeVar("Reply", bound=BaseModel)

DEFAULT_URL = "http://127.0.0.1:8000"


class ClientError(DemurError):
    """`problem` is what the server said, if it said anything."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class ImageRejectedError(ClientError):
    """The file is missing, no image, damaged or too large. Sending it again will not help."""


class AuthenticationError(ClientError):
    """The API key is missing or wrong."""


class UnknownModelError(ClientError):
    """The server has no model of that name."""


class BusyError(ClientError):
    """The queue was still full after every retry."""


class ServerError(ClientError):
    """The server failed, ran out of time, or is not Demur."""


class ConnectionFailedError(ClientError):
    """No response came."""


ERRORS: dict[int, type[ClientError]] = {
    **dict.fromkeys((400, 413, 415, 422), ImageRejectedError),
    401: AuthenticationError,
    404: UnknownModelError,
    503: BusyError,
}


class PredictOptions(TypedDict, total=False):
    model: str | None  # default: the server's first
    top_k: int | None
    frame: int | None
    draws: bool  # also return the T x classes table
    request_id: str | None


class Client:
    """A 503 is retried up to `retries` times, each after the wait that Retry-After names."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 5
    ) -> None:
        self._http, self.retries = httpx.Client(**_connection(url, api_key, timeout)), retries

    def predict(self, image: ImageInput, **options: Unpack[PredictOptions]) -> Prediction:
        return self._call(Prediction, _predict_request(image, options))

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
        return self._call(ModelList, {"method": "GET", "url": "models"}).models

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, reply: type[Reply], request: dict[str, Any]) -> Reply:
        for retries_left in range(self.retries, -1, -1):
            with _connecting():
                response = self._http.request(**request)
            if response.status_code != 503 or not retries_left:
                break
            time.sleep(_retry_after(response))
        return _parse(reply, response)


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 5
    ) -> None:
        self._http, self.retries = httpx.AsyncClient(**_connection(url, api_key, timeout)), retries

    async def predict(self, image: ImageInput, **options: Unpack[PredictOptions]) -> Prediction:
        return await self._call(Prediction, await asyncio.to_thread(_predict_request, image, options))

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
        return (await self._call(ModelList, {"method": "GET", "url": "models"})).models

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, reply: type[Reply], request: dict[str, Any]) -> Reply:
        for retries_left in range(self.retries, -1, -1):
            with _connecting():
                response = await self._http.request(**request)
            if response.status_code != 503 or not retries_left:
                break
            await asyncio.sleep(_retry_after(response))
        return _parse(reply, response)


def _connection(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    return {
        "base_url": url,
        "timeout": timeout,
        "headers": {"Authorization": f"Bearer {api_key}"} if api_key else {},
        # Shorter than the server's 5 s, so that no request goes out on a connection that it is closing.
        "limits": httpx.Limits(keepalive_expiry=2),
    }


def _predict_request(image: ImageInput, options: PredictOptions) -> dict[str, Any]:
    """The image goes as the raw body, so its name stays here."""
    if unknown := options.keys() - PredictOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    if isinstance(image, Image.Image):
        image, options = _at_frame(image, options.get("frame")), options | {"frame": None}
    model, request_id = options.get("model"), options.get("request_id")
    query = {
        "top_k": options.get("top_k"),
        "frame": options.get("frame"),
        "include": "samples" if options.get("draws") else None,
    }
    return {
        "method": "POST",
        "url": f"models/{quote(model, safe='')}/predict" if model else "predict",
        "params": {name: value for name, value in query.items() if value is not None},
        "headers": {"Content-Type": "application/octet-stream"} | ({"X-Request-ID": request_id} if request_id else {}),
        "content": _encode(image),
    }


def _at_frame(image: Image.Image, frame: int | None) -> Image.Image:
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if (frame is None and frames > 1 and not image.tell()) or not 0 <= (frame or 0) < frames:
        raise ImageRejectedError(f"The image holds {frames} frame(s). Pick one with frame=, counted from 0.")
    if frame is not None:
        image.seek(frame)
    return image


def _encode(image: ImageInput) -> bytes:
    if isinstance(image, bytes):
        return image
    try:
        if not isinstance(image, Image.Image):
            return Path(image).read_bytes()
        # Losslessly, with the orientation and colour profile that the server would apply to the file.
        file, exif = BytesIO(), Image.Exif()
        image.load()
        exif[0x0112] = image.getexif().get(0x0112, 1)
        kind = "PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF"
        image.copy().save(file, kind, exif=exif, icc_profile=image.info.get("icc_profile"))
        return file.getvalue()
    except OSError as error:
        raise ImageRejectedError(f"Cannot read the image: {error.strerror or error}.") from error


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        raise ConnectionFailedError(f"No response from the server: {first_line(error)}") from error


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return int(seconds) if seconds.isdecimal() else 1


def _parse(reply: type[Reply], response: httpx.Response) -> Reply:
    try:
        if response.status_code == 200:
            return reply.model_validate_json(response.content)
        problem = Problem.model_validate_json(response.content)
    except ValidationError:  # a proxy's page, perhaps
        problem = None
    message = problem.detail if problem else f"The server sent status {response.status_code}, and no reply of Demur's."
    raise ERRORS.get(response.status_code, ServerError)(message, problem)
