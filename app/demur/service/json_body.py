"""Images as base64 in a JSON body, in the shapes that other model servers take."""

import binascii
import json
import re
from base64 import b64decode
from collections.abc import Iterator

from demur.errors import RefusedError

FIELDS = ("image", "images", "file", "files", "instances", "data", "b64")
MAX_PUNCTUATION = 2000  # more is an array of numbers, whose parsing would take many times its size
SHAPE = 'Send JSON as {"image": "BASE64"}, or {"images": […]} to /predict/batch, with each image file in base64.'
BEGINNING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')


def is_json(body: bytes) -> bool:
    """By its first bytes, as with images."""
    return BEGINNING.match(body) is not None


def parse(body: bytes) -> object:
    if sum(map(body.count, (b",", b"[", b"{"))) > MAX_PUNCTUATION:
        raise RefusedError(f"The JSON holds too many values. {SHAPE}")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise RefusedError(f"The body is not valid JSON. {SHAPE}") from None


def images_in(body: bytes) -> list[bytes]:
    images = [from_base64(text) for text in _texts(parse(body))]
    if not images:
        raise RefusedError(f"The JSON holds no image. {SHAPE}")
    return images


def from_base64(text: str) -> bytes:
    """Also as a data URL, in lines, in the alphabet for URLs, or without its padding."""
    encoded = "".join(text.partition("base64,")[2].split() if text.startswith("data:") else text.split()).rstrip("=")
    try:
        return b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
    except (binascii.Error, ValueError):
        raise RefusedError(f"An image in the JSON is not valid base64. {SHAPE}") from None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([value[field] for field in FIELDS if field in value])
