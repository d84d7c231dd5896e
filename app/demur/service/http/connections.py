"""What uvicorn's fast HTTP/1.1 protocol lacks: limits on headers and on silence, and patience with real clients."""

import asyncio
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from demur.schema import Problem
from demur.service.http.problems import MEDIA_TYPE

MAX_HEADER_BYTES = 64 * 2**10  # of the URL and the headers together, and again of the trailers
BYTES_ROUND_A_HEADER = len(b": \r\n")
LINGER_SECONDS = 2
HEADERS_TOO_LARGE = f"The URL and the headers, or the trailers, are over {MAX_HEADER_BYTES:,} bytes."
BAD_URL = "The URL is not valid. Percent-encode its spaces, and all that is not ASCII as UTF-8."


class HeadersTooLargeError(Exception):
    pass


class Connection(HttpToolsProtocol):
    """`idle_seconds` may pass from connecting, or from a response, to the end of the next request's headers."""

    idle_seconds: float
    _timer: asyncio.TimerHandle
    _unreported_bytes = 0  # since the parser last gave us a head or a piece of body. It may be holding them all.
    _head_without_upgrade: bytes | None = None
    _is_in_body = False
    _has_refused = False

    @classmethod
    def closing_after(cls, seconds: float) -> type["Connection"]:
        return type(cls.__name__, (cls,), {"idle_seconds": seconds})

    def data_received(self, data: bytes) -> None:
        if self._has_refused:
            return
        self._unset_keepalive_if_required()
        self._unreported_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserInvalidURLError:
            self._refuse(HTTPStatus.BAD_REQUEST, BAD_URL)
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, HeadersTooLargeError):
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, HEADERS_TOO_LARGE)
            else:
                self._refuse(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP/1.1.")
        else:
            if self._unreported_bytes > MAX_HEADER_BYTES:
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, HEADERS_TOO_LARGE)

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be parsed again.

        Java's client and `curl --http2` offer an upgrade to HTTP/2, which a server may ignore (RFC 9110, 7.8).
        But the parser stops at such an offer, and skips the body. So a new one gets the request without it.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stopped:
            head, self._head_without_upgrade = self._head_without_upgrade, None
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own
            return (head or b"") + data[stopped.args[0] :]
        return b""

    def on_headers_complete(self) -> None:
        self._unreported_bytes = 0
        self._require_small_headers(besides=len(self.url))
        method = self.parser.get_method()
        if self.parser.should_upgrade() and method != b"CONNECT":
            request_line = b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())
            headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._head_without_upgrade = b"\r\n".join([request_line, *headers, b"", b""])
        else:
            super().on_headers_complete()
            self._is_in_body = True
            self.headers = []  # so that trailers, which no route reads, are not added to the request's headers

    def on_body(self, body: bytes) -> None:
        self._unreported_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._head_without_upgrade is not None:
            return
        if self.headers:  # trailers
            self._require_small_headers()
        self._is_in_body, self._unreported_bytes = False, 0
        super().on_message_complete()

    def _require_small_headers(self, besides: int = 0) -> None:
        size = sum(len(name) + len(value) for name, value in self.headers) + BYTES_ROUND_A_HEADER * len(self.headers)
        if besides + size > MAX_HEADER_BYTES:
            raise HeadersTooLargeError

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        """Nothing more is parsed. The refusal is sent only where it cannot be taken for another request's answer."""
        self._has_refused = True
        if not self._is_in_body and self._is_at_work:  # on an earlier request, whose answer is now the last
            self.cycle.keep_alive = False
            return
        if self._is_in_body:
            if self.pipeline or self.cycle.response_started:
                self.transport.close()
                return
            self.cycle.disconnected = True  # so that its route stops, and sends nothing
            self.cycle.message_event.set()

        body = Problem(title=status.phrase, status=status, detail=detail).model_dump_json()
        head = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{head}\r\n\r\n{body}".encode())
        # To close on a client that is still sending would reset it before it has read this (RFC 9112, 9.6).
        self.flow.resume_reading()
        self._timer.cancel()
        self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    @property
    def _is_at_work(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    # uvicorn's own idle timer stops at a request's first byte.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.idle_seconds, self._close_if_idle, 0)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._wait_again()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()

    def _wait_again(self) -> None:
        self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self.idle_seconds, self._close_if_idle, unsent)

    def _close_if_idle(self, unsent_before: int) -> None:
        is_being_read = 0 < self.transport.get_write_buffer_size() < unsent_before
        if self._is_at_work or is_being_read:
            self._wait_again()
        else:
            self.transport.abort()
