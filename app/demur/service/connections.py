"""Close connections that neither ask nor listen. uvicorn's own timer stops at a request's first byte."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def impatient_protocol(seconds: float) -> type[HttpToolsProtocol]:
    """`seconds` may pass from connecting, or from a response, to the end of the next request's headers."""

    class ImpatientProtocol(HttpToolsProtocol):
        timer: asyncio.TimerHandle

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.timer = self.loop.call_later(seconds, self._close_if_idle, 0)

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._wait_again()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self.timer.cancel()

        def _wait_again(self) -> None:
            self.timer.cancel()
            self.timer = self.loop.call_later(seconds, self._close_if_idle, self.transport.get_write_buffer_size())

        def _close_if_idle(self, unsent_before: int) -> None:
            unsent = self.transport.get_write_buffer_size()
            is_at_work = self.cycle is not None and not self.cycle.response_complete
            if is_at_work or 0 < unsent < unsent_before:
                self._wait_again()
            else:
                self.transport.abort()

    return ImpatientProtocol
