"""Run the app as a process: logs, the socket and signals."""

import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from typing import NoReturn

import uvicorn

from demur.errors import DemurError
from demur.service.app import create_app, start
from demur.service.audit import StrictHandler, trail
from demur.service.connections import impatient_protocol
from demur.service.pipeline import Pipeline
from demur.service.settings import Settings

log = logging.getLogger(__name__)

DRAIN_MARGIN_SECONDS = 5
HEALTH_PERIOD_SECONDS = 5


def run(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish every accepted request."""
    set_up_logs()
    app = create_app(settings)
    if settings.database and not app.state.keys.guard_the_rest and not _is_loopback(settings.host):
        raise DemurError(f"On {settings.host}, anyone could open the stored images. Set DEMUR_REVIEWER_KEYS=NAME:KEY.")
    start(app)
    listener = _listen(settings)
    config = uvicorn.Config(
        app,
        http=impatient_protocol(settings.upload_timeout_seconds),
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
    if not settings.api_keys and not _is_loopback(host):
        log.warning("Listening on %s with no API keys: anyone who reaches it can use it. Set DEMUR_API_KEYS.", host)
    log.info("Ready at http://%s:%d", f"[{host}]" if ":" in host else host, port)
    pipeline: Pipeline = app.state.running.pipeline
    threading.Thread(target=_exit_when_unhealthy, args=(pipeline, server), daemon=True).start()
    server.run([listener])
    if pipeline.recorder.is_stuck:
        _exit_at_once("The audit trail is blocked.")


def _exit_when_unhealthy(pipeline: Pipeline, server: uvicorn.Server) -> None:
    """Docker restarts a container that exits, but not one that only fails its health check."""
    while not server.should_exit:
        was_failing = pipeline.fault
        time.sleep(HEALTH_PERIOD_SECONDS)
        if was_failing and not server.should_exit and (fault := pipeline.fault):
            _exit_at_once(fault)


def _exit_at_once(fault: str) -> NoReturn:
    """Nothing can be answered any more, and an orderly exit would wait for what is stuck. So might this message."""
    farewell = threading.Thread(target=log.error, args=("%s Exiting, to be restarted.", fault))
    farewell.start()
    farewell.join(1)
    os._exit(1)


def set_up_logs() -> None:
    """The audit trail goes to standard output. Libraries that could quote an upload are silenced."""
    trail.handlers, trail.propagate = [StrictHandler(sys.stdout)], False
    trail.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL|pillow_heif|tifffile")
    for name in ("PIL", "tifffile", "imagecodecs", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise DemurError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
