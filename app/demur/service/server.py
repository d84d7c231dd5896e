"""Run the app as a process: logs, the socket and signals."""

import gc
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
from demur.service.app import create_app
from demur.service.http.connections import Connection
from demur.serving.core import Core
from demur.serving.settings import Settings, is_loopback

log = logging.getLogger(__name__)

DRAIN_MARGIN_SECONDS = 5
HEALTH_PERIOD_SECONDS = 5
MOST_WORKERS_BY_DEFAULT = 4
# At Python's 700, the requests in hand set the collector off, and it takes a tenth of the time to find nothing.
NEW_OBJECTS_PER_COLLECTION = 10_000


def run(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish every accepted request. Standard output is the decision log."""
    if settings.database and not settings.has_keys and not is_loopback(settings.host):
        raise DemurError(f"On {settings.host}, anyone could open the stored images. Set DEMUR_REVIEWER_KEYS=NAME:KEY.")
    if settings.workers is None:
        settings = settings.model_copy(update={"workers": min(settings.cores, MOST_WORKERS_BY_DEFAULT)})
    silence_decoders()
    app = create_app(settings, decision_log=sys.stdout)
    core: Core = app.state.start()
    try:
        listener = _listen(settings)
    except DemurError:
        app.state.stop()
        raise
    gc.freeze()  # all that was loaded stays, so no collection need look at it again
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)

    config = uvicorn.Config(
        app,
        http=Connection.closing_after(settings.upload_timeout_seconds),
        ws="none",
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
    if not settings.api_keys and not is_loopback(host):
        log.warning("Listening on %s with no API keys: anyone who reaches it can use it. Set DEMUR_API_KEYS.", host)
    log.info("Ready at http://%s:%d", f"[{host}]" if ":" in host else host, port)
    threading.Thread(target=_exit_when_unhealthy, args=(core,), daemon=True).start()
    server.run([listener])


def _exit_when_unhealthy(core: Core) -> None:
    """Docker restarts a container that exits, but not one that only fails its health check."""
    while True:
        was_failing = core.fault
        time.sleep(HEALTH_PERIOD_SECONDS)
        if was_failing and (fault := core.fault):
            _exit_at_once(fault)


def _exit_at_once(fault: str) -> NoReturn:
    """Nothing can be answered any more, and an orderly exit would wait for what is stuck. So might this message."""
    farewell = threading.Thread(target=log.error, args=("%s Exiting, to be restarted.", fault))
    farewell.start()
    farewell.join(1)
    os._exit(1)


def silence_decoders() -> None:
    """These libraries could quote an upload."""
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
