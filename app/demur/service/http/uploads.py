"""Read the images of a request: only once it is admitted, within the limits, and never onto a disk."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from demur.decision import Decision, Upload
from demur.service.http import json_images
from demur.service.http.access import core_of, next_message
from demur.service.http.options import IDS, OPTIONS, Fields, ignoring_a_stray_frame, upload_of
from demur.service.http.problems import CLIENT_LEFT
from demur.serving.admission import Ticket

FILE_FIELDS = ("file", "files")
MAX_FORM_FIELDS, MAX_FIELD_BYTES = 16, 4096
SEND_AN_IMAGE = "Send the image as the multipart file `file`, with a file name, as the raw body, or in base64 as JSON."
TOO_LARGE = "The body is over the size limit. Send less, or raise DEMUR_MAX_BODY_BYTES."
TOO_MANY_FILES = "Too many files: /predict takes one image, and /predict/batch up to DEMUR_MAX_BATCH_FILES."


class SentFile(NamedTuple):
    filename: str | None
    upload: Upload


class Part(NamedTuple):
    filename: str | None
    content: bytes
    fields: Fields  # what else the body says of it


class FormInMemory(MultiPartParser):
    spool_max_size = 0  # never: by default a file over 1 MiB goes to a temporary one


@contextmanager
def admitted(request: Request) -> Iterator[Ticket]:
    """A place in the queue. A refusal comes before the body is read."""
    core, declared_size = core_of(request), int(request.headers.get("content-length", 0))
    if declared_size > core.settings.max_body_bytes:
        raise HTTPException(413, TOO_LARGE)
    with core.admission.ticket(declared_size) as ticket:
        yield ticket


async def read_files(
    request: Request, ticket: Ticket, *, most: int, options: Collection[str] = OPTIONS
) -> list[SentFile]:
    """From a form, from JSON or from the raw body. Only a form is known by its type: curl labels any body a form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        parts = await _read_form(request, ticket, most)
    else:
        parts = await _parts_in(await read_body(request, ticket), has_a_case=bool(request.query_params.get("case")))
    if not parts:
        raise HTTPException(422, f"The request holds no image. {SEND_AN_IMAGE}")
    if len(parts) > most:
        raise HTTPException(400, TOO_MANY_FILES)
    return [SentFile(part.filename, upload_of(request, part.content, part.fields, options)) for part in parts]


async def read_body(request: Request, ticket: Ticket) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, ticket)])


async def decide(request: Request, uploads: list[Upload], ticket: Ticket) -> list[Decision]:
    """All of them, or none."""
    return await ignoring_a_stray_frame(request, uploads, partial(core_of(request).submit_all, ticket=ticket))


@contextmanager
def while_the_client_waits(request: Request) -> Iterator[None]:
    """Once the body is read: if the client leaves, cancel what this awaits, so that its work is dropped."""
    handler = asyncio.current_task()
    assert handler

    async def cancel_when_it_leaves() -> None:
        if (await request.receive())["type"] == "http.disconnect":
            handler.cancel()

    watcher = asyncio.create_task(cancel_when_it_leaves())
    try:
        yield
    except asyncio.CancelledError:
        if not watcher.done():  # then it is the server that is stopping
            raise
        handler.uncancel()
        raise HTTPException(CLIENT_LEFT, "The client left.") from None
    finally:
        watcher.cancel()


async def _chunks(request: Request, ticket: Ticket) -> AsyncGenerator[bytes, None]:
    """The ticket grows by what has come, not by what was announced, so a slow upload holds little."""
    core, size, has_more = core_of(request), 0, True
    while has_more:
        message = await next_message(request, min(core.settings.upload_timeout_seconds, ticket.seconds_left))
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        if size > core.settings.max_body_bytes:
            raise HTTPException(413, TOO_LARGE)
        core.admission.extend(ticket, size=size)
        yield chunk


async def _parts_in(body: bytes, *, has_a_case: bool) -> list[Part]:
    """For a case, an empty body is an empty file, which it must count."""
    if json_images.is_json(body):
        images = await json_images.in_turn(json_images.images_in, body)
        return [Part(None, content, fields) for content, fields in images]
    return [Part(None, body, {})] if body or has_a_case else []


async def _read_form(request: Request, ticket: Ticket, most: int) -> list[Part]:
    limits = {"max_files": most, "max_fields": MAX_FORM_FIELDS, "max_part_size": MAX_FIELD_BYTES}
    try:
        form = await FormInMemory(request.headers, _chunks(request, ticket), **limits).parse()
    except MultiPartException as error:
        is_about_files = error.message.startswith("Too many files")
        raise HTTPException(400, TOO_MANY_FILES if is_about_files else f"{error.message} {SEND_AN_IMAGE}") from None

    fields: dict[str, str] = {}
    files: list[tuple[str | None, bytes]] = []
    try:
        for name, part in form.multi_items():
            if isinstance(part, str):
                if name in IDS and part and fields.get(name, "") not in ("", part):
                    raise HTTPException(422, f"The form gives {name} twice. It holds for all the files of a request.")
                fields[name] = part or fields.get(name, "")
            elif name in FILE_FIELDS:
                files.append((part.filename, await part.read()))
            else:
                raise HTTPException(422, f"A file came in a field with another name. {SEND_AN_IMAGE}")
    finally:
        await form.close()  # or each file would wait in memory twice
    return [Part(filename, content, fields) for filename, content in files]
