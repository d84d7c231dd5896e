"""DICOM's connections, with the limits that pynetdicom lacks. The one place that reaches into that library."""

import logging
import queue
import select
import socket
import socketserver
import ssl
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.events import EventHandlerType
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from demur.hospital import tls
from demur.serving.settings import Settings

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 2**20
MAX_COMMAND_BYTES = 2**16
LAST_ANSWER_SECONDS = 0.2
WAKING_SECONDS = 0.02  # to notice a release, or a time that has run out
CONNECTIONS_FOR_EACH_ASSOCIATION = 4  # those beyond its limit are told that they may try again


def silence_the_libraries() -> None:
    """They quote UIDs and other attributes."""
    warnings.filterwarnings("ignore", module="pydicom|pynetdicom")
    _config.LOG_HANDLER_LEVEL = "none"
    for name in ("pydicom", "pynetdicom"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        logging.getLogger(name).propagate = False


def limit_reading(association: Association, *, max_bytes: int, pause_seconds: float, seconds: float) -> None:
    """Its own `recv` reads whatever it is sent, for however long. A message may now take `seconds`, with pauses."""
    transport = association.dul.socket
    assert transport is not None and transport.socket is not None
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport.socket.settimeout(pause_seconds)
    transport.recv = _LimitedSocket(transport.socket, association, max_bytes, seconds).recv  # type: ignore[method-assign]


class _LimitedSocket:
    """It drops a sender that breaks the protocol's limits. Of a data set over `max_bytes` it keeps the start, so that
    its patient is known and its sender gets an answer.
    """

    def __init__(self, connection: socket.socket, association: Association, max_bytes: int, seconds: float) -> None:
        self._socket, self._association = connection, association
        self._max_bytes, self._seconds = max_bytes, seconds
        self._deadline = 0.0

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > MAX_PDU_BYTES:
            raise ConnectionError("A PDU is larger than was agreed.")
        self._limit_the_message()
        received = bytearray(nr_bytes)
        unfilled = memoryview(received)
        while unfilled:
            if time.monotonic() > self._deadline:
                raise TimeoutError("A message has taken too long.")
            if sys.platform == "linux":  # DCMTK waits for each acknowledgement, which Linux would put off for 40 ms
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            count = self._socket.recv_into(unfilled)
            if not count:
                raise ConnectionError("The other side has left.")
            unfilled = unfilled[count:]
        return received

    def _limit_the_message(self) -> None:
        messages = self._association.dimse
        message = messages.message
        if message is None:
            self._deadline = time.monotonic() + self._seconds
            if messages.msg_queue.qsize() > 1:
                raise ConnectionError("The sender does not wait for its answers.")
        elif message.encoded_command_set.tell() > MAX_COMMAND_BYTES:
            raise ConnectionError("A command has no end.")
        elif message.data_set is not None and message.data_set.tell() > self._max_bytes:
            message.data_set.seek(self._max_bytes + 1)  # the byte too many shows that it was too large
            message.data_set.truncate()


@contextmanager
def without_polling(association: Association) -> Iterator[None]:
    """Its two threads would each look for work every millisecond, which costs small images a tenth of their rate."""
    provider, messages = association.dul, association.dimse
    assert provider.socket is not None and provider.socket.socket is not None
    connection, (bell, bell_push) = provider.socket.socket, socket.socketpair()
    send, read_if_ready = provider.send_pdu, provider._is_transport_event

    def send_and_ring(primitive: Any) -> None:
        send(primitive)
        with suppress(OSError):  # it has ended
            bell_push.send(b"!")

    def read_or_wait() -> bool:
        if read_if_ready():
            return True
        with suppress(OSError, ValueError):  # it has ended
            if provider.event_queue.empty() and bell in select.select([connection, bell], [], [], WAKING_SECONDS)[0]:
                bell.recv(4096)
        return False

    def wait_for_a_message(block: bool = False) -> Any:
        with suppress(queue.Empty):
            return messages.msg_queue.get(timeout=WAKING_SECONDS)
        return None, None

    provider.send_pdu, provider._is_transport_event = send_and_ring, read_or_wait  # type: ignore[method-assign]
    messages.get_msg = wait_for_a_message  # type: ignore[method-assign]
    provider._run_loop_delay = 0
    with bell, bell_push:
        yield


class Server(ThreadedAssociationServer):
    """pynetdicom's own takes any number of connections, and makes all wait while one shakes hands for TLS."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, settings: Settings, is_known: Callable[[str], bool], handlers: list[EventHandlerType]) -> None:
        """`is_known` is asked of each caller's address. No class is supported until a handler says so."""
        self.settings, self.tls = settings, tls.for_callers(settings)
        self._is_known = is_known
        self._room = threading.Semaphore(CONNECTIONS_FOR_EACH_ASSOCIATION * settings.dicom_max_associations)
        entity = AE(settings.dicom_title)
        entity.maximum_associations, entity.maximum_pdu_size = settings.dicom_max_associations, MAX_PDU_BYTES
        entity.network_timeout, entity.acse_timeout = settings.dicom_idle_seconds, settings.upload_timeout_seconds
        address = settings.host, settings.dicom_port or 0
        super().__init__(entity, address, entity.ae_title, [], evt_handlers=handlers, request_handler=Connection)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._is_known(client_address[0]) and self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            self.finish_request(request, client_address)
        except OSError as error:
            cause = error.reason if isinstance(error, ssl.SSLError) else type(error).__name__
            log.warning("A DICOM connection from %s failed: %s.", client_address[0], cause)
        finally:
            self._room.release()
            self.shutdown_request(request)

    def shutdown(self) -> None:
        socketserver.BaseServer.shutdown(self)

    def hang_up(self) -> None:
        """On all associations, once any answer that is on its way has gone. Their threads would keep Demur running."""
        if associations := self.active_associations:
            time.sleep(LAST_ANSWER_SECONDS)
        for association in associations:
            if (transport := association.dul.socket) and transport.socket:
                with suppress(OSError):
                    transport.socket.shutdown(socket.SHUT_RDWR)


class Connection(RequestHandler):
    server: Server

    def handle(self) -> None:
        settings = self.server.settings
        self.request.settimeout(settings.upload_timeout_seconds)
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        with self.request:
            association = self._create_association()
            limit_reading(
                association,
                max_bytes=settings.max_body_bytes,
                pause_seconds=settings.upload_timeout_seconds,
                seconds=settings.request_timeout_seconds,
            )
            with without_polling(association):
                association.start()
                association.join()
