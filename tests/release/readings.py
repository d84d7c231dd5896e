"""What a server says about its database, in a form that two releases can be compared by."""

import hashlib
from io import BytesIO

from PIL import Image


def readings(http, paths):
    return {path: _reading(http.get(path)) for path in paths}


def _reading(response):
    if response.is_error:
        return response.status_code
    if response.headers["content-type"] == "image/png":
        return hashlib.sha256(Image.open(BytesIO(response.content)).tobytes()).hexdigest()[:12]
    reply = response.json()
    if "watches_drift" in reply:
        del reply["time"]  # of the request
    return reply
