"""The HTTP service. `create_app` is the ASGI application, and `run` serves it."""

from demur.service.app import create_app
from demur.service.server import run
from demur.serving.settings import Settings

__all__ = ["Settings", "create_app", "run"]
