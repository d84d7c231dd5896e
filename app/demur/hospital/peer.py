"""The DICOM peer as a destination. Its documents are written and sent in a child process.

That keeps what the libraries log and warn of, which quotes patients, out of the server, and their work off its loop.
"""

import signal
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from demur.hospital import tls
from demur.hospital.courier import Outlet
from demur.processes import NICENESS, Child, ChildEndedError, lower_priority
from demur.review.outbox import Failure
from demur.review.parcels import Parcel
from demur.serving.dicom_settings import Peer
from demur.serving.settings import Settings

if TYPE_CHECKING:
    from demur.hospital.sender import Sender

BELOW_THE_WORKERS = NICENESS + 9  # a report can wait a moment, and a scanner cannot


class Link(NamedTuple):
    """The settings that the child needs, and no secret."""

    peer: Peer
    own_title: str
    institution: str
    timeout_seconds: float
    tls_files: tuple[Path | None, Path | None, Path | None]  # as `tls.for_the_peer` takes them


class DicomPeer(Outlet):
    destination = "dicom"

    def __init__(self, settings: Settings) -> None:
        assert settings.dicom_peer is not None
        tls_files = settings.dicom_peer_ca, settings.dicom_certificate, settings.dicom_key
        tls.for_the_peer(*tls_files)  # so that a bad file stops the start
        self._link = Link(
            Peer.parse(settings.dicom_peer),
            settings.dicom_title,
            settings.dicom_institution,
            settings.delivery_timeout_seconds,
            tls_files,
        )
        self._child: Child | None = None
        self._may_be_connected = False

    def deliver(self, parcel: Parcel) -> Failure | None:
        try:
            if self._child is None or not self._child.is_alive:
                self.close()
                self._child = Child()
                self._child.call(_prepare)
            self._may_be_connected = True
            return self._child.call(_send, self._link, parcel)
        except ChildEndedError as ended:
            return Failure("unreachable", f"Demur's sender of DICOM stopped: {ended}.")

    def rest(self) -> None:
        if self._child and self._may_be_connected:
            self._may_be_connected = False
            with suppress(ChildEndedError):
                self._child.call(_release, self._link)

    def close(self) -> None:
        if self._child:
            self._child.stop()


# The rest runs in the child.


def _prepare() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends with its parent, which may still be draining
    lower_priority(BELOW_THE_WORKERS)


@cache
def _sender(link: Link) -> "Sender":
    from demur.hospital.sender import Sender  # not at the top: the server has no need of highdicom

    return Sender(link)


def _send(link: Link, parcel: Parcel) -> Failure | None:
    return _sender(link).send(parcel)


def _release(link: Link) -> None:
    _sender(link).release()
