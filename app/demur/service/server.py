"""Run the app as a process: logs, the socket and signals."""

import ipaddress
import logging
import signal
import socket
import sys
import threading
import time
import warnings

import uvicorn
from fastapi import FastAPI

from demur.errors import DemurError
from demur.service.app import create_app
from demur.service.audit import trail
from demur.service.pipeline import load_predictors
from demur.service.settings import Settings

log = logging.getLogger(__name__)

DRAIN_MARGIN_SECONDS = 5
HEALTH_PERIOD_SECONDS = 5


def run(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish every accepted request."""
    set_up_logs()
    app = create_app(settings, load_predictors(settings))
    listener = _listen(settings)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # a URL may hold a patient's name
        server_header=False,
        timeout_graceful_shutdown=int(settings.request_timeout_seconds) + DRAIN_MARGIN_SECONDS,
    )
    server = uvicorn.Server(config)
    for stop in (signal.SIGTERM, signal.SIGINT):
        # uvicorn raises the signal again after draining. With this handler in place, the exit is clean.
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    host, port = listener.getsockname()[:2]
    if not settings.api_keys and not ipaddress.ip_address(host).is_loopback:
        log.warning("Listening on %s with no API keys: anyone who reaches it can use it. Set DEMUR_API_KEYS.", host)
    log.info("Ready at http://%s:%d", f"[{host}]" if ":" in host else host, port)
    given_up = threading.Event()
    threading.Thread(target=_exit_when_unhealthy, args=(app, server, given_up), daemon=True).start()
    server.run([listener])
    if given_up.is_set():
        raise DemurError("Exiting, because the inference worker has died or hangs.")


def _exit_when_unhealthy(app: FastAPI, server: uvicorn.Server, given_up: threading.Event) -> None:
    """Docker restarts a container that exits, but not one that only fails its health check."""
    while not server.should_exit:
        failing = server.started and not app.state.pipeline.batcher.healthy
        time.sleep(HEALTH_PERIOD_SECONDS)
        if failing and not server.should_exit and not app.state.pipeline.batcher.healthy:
            given_up.set()
            server.should_exit = True


def set_up_logs() -> None:
    """The audit trail goes to standard output. Libraries that could quote an upload are silenced."""
    trail.handlers, trail.propagate = [logging.StreamHandler(sys.stdout)], False
    trail.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL|pillow_heif|tifffile")
    for name in ("PIL", "tifffile", "imagecodecs", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise DemurError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
