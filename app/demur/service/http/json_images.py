"""Images as base64 in a JSON body, in the shapes that other model servers take."""

import asyncio
import binascii
import codecs
import json
import re
import string
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import pydantic_core

from demur.errors import RefusedError
from demur.service.http.options import Fields, last_given
from demur.serving.admission import SMALL_BODY

IMAGE_FIELDS = ("image", "images", "file", "files", "instances", "data", "b64")
MAX_DEPTH = 100
MAX_PUNCTUATION = 2000  # more is an array of numbers, whose parsing would take many times its size
SHAPE = 'Send JSON as {"image": "BASE64"}, or {"images": […]} to /predict/batch, with each image file in base64.'
BEGINNING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')
FROM_THE_ALPHABET_FOR_URLS = bytes.maketrans(b"-_", b"+/")
WHITESPACE = string.whitespace.encode()

Result = TypeVar("Result")

_parser = ThreadPoolExecutor(1, "json")


async def in_turn(read: Callable[[bytes], Result], body: bytes) -> Result:
    """A large body is read off the event loop. One at a time, since that takes a few times its size."""
    return read(body) if len(body) <= SMALL_BODY else await asyncio.wrap_future(_parser.submit(read, body))


def is_json(body: bytes) -> bool:
    """By its first bytes, as with images."""
    return BEGINNING.match(body) is not None


def parse(body: bytes) -> object:
    """The standard parser would first turn the whole body into text, at up to four bytes for each."""
    if sum(map(body.count, (b",", b"[", b"{"))) > MAX_PUNCTUATION:
        raise RefusedError(f"The JSON holds too many values. {SHAPE}")
    body = body.removeprefix(codecs.BOM_UTF8)
    with suppress(ValueError):
        return pydantic_core.from_json(body, cache_strings=False)
    # Only the standard one takes half a character, which is how a name that was cut short or is not UTF-8 is escaped.
    if body.isascii():
        with suppress(ValueError, RecursionError):
            return json.loads(body)
    raise RefusedError(f"The body is not valid JSON. {SHAPE}")


def images_in(body: bytes) -> list[tuple[bytes, Fields]]:
    """Each image file, with the other fields of the objects that hold it."""
    images = [(from_base64(text), fields) for text, fields in _texts(parse(body), {}, depth=0)]
    if not images:
        raise RefusedError(f"The JSON holds no image. {SHAPE}")
    return images


def from_base64(text: str) -> bytes:
    """Also as a data URL, in lines, in the alphabet for URLs, or without its padding."""
    try:
        encoded = text.encode("ascii")
        if encoded.startswith(b"data:"):
            encoded = encoded.partition(b"base64,")[2]
        encoded = encoded.translate(FROM_THE_ALPHABET_FOR_URLS, delete=WHITESPACE)
        encoded = encoded.rstrip(b"=")
        encoded += b"=" * (-len(encoded) % 4)
        return binascii.a2b_base64(encoded, strict_mode=True)
    except ValueError:
        raise RefusedError(f"An image in the JSON is not valid base64. {SHAPE}") from None


def fields_of(holder: Fields, leaving_out: tuple[str, ...]) -> Fields:
    """Its own, and those in its `parameters`, where Hugging Face's and KServe's clients put them. Null is absent."""
    fields = {name: value for name, value in holder.items() if name not in leaving_out}
    parameters: Fields = {}
    if isinstance(nested := fields.get("parameters"), dict):
        del fields["parameters"]
        parameters = nested
    pairs = [*fields.items(), *parameters.items()]
    return last_given((name, value) for name, value in pairs if value is not None)


def _texts(value: object, outer_fields: Fields, depth: int) -> Iterator[tuple[str, Fields]]:
    if depth > MAX_DEPTH:
        raise RefusedError(f"The JSON is nested too deeply. {SHAPE}")
    if isinstance(value, str):
        yield value, outer_fields
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, outer_fields, depth + 1)
    elif isinstance(value, dict):
        own_fields = fields_of(value, leaving_out=IMAGE_FIELDS)
        fields = last_given([*outer_fields.items(), *own_fields.items()])
        for name in IMAGE_FIELDS:
            yield from _texts(value.get(name), fields, depth + 1)
