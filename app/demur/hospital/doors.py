"""Put together what the settings ask for. Each part is imported only then, since DICOM's libraries load slowly."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from demur.errors import DemurError
from demur.hospital.closer import Closer
from demur.hospital.courier import Courier, Outlet
from demur.hospital.inbox import Inbox
from demur.hospital.inbox_folder import InboxFolder
from demur.hospital.inbox_outlet import InboxOutlet
from demur.hospital.intake import Intake
from demur.review.location import locate
from demur.serving.core import Core
from demur.serving.settings import Settings

if TYPE_CHECKING:
    from demur.hospital.receiver import Receiver

log = logging.getLogger(__name__)


class Doors:
    """Making them takes the port and checks the settings. Nothing is decided or sent until `open`."""

    def __init__(self, core: Core) -> None:
        settings = core.settings
        self._intake = intake = Intake(core)
        self._receiver: Receiver | None = None
        folder = None if settings.inbox is None else _inbox_folder(settings.inbox, core)
        self.inbox = None if folder is None else Inbox(folder, intake)
        outlets = _outlets(settings, folder)
        self.couriers = [Courier(outlet, intake.database, core.metrics, settings) for outlet in outlets]
        self._closer = Closer(intake, self.inbox)
        if settings.dicom_port is not None:
            from demur.hospital import receiver

            self._receiver = receiver.Receiver(intake)

    @property
    def dicom_port(self) -> int | None:
        return self._receiver.port if self._receiver else None

    def open(self, loop: asyncio.AbstractEventLoop) -> None:
        """`loop` is the core's."""
        self._intake.loop = loop
        for part in self._parts():
            part.start()

    def close(self) -> None:
        """The images in hand are finished first, so call it beside the loop, and not on it."""
        with ExitStack() as stack:
            for part in self._parts():
                stack.callback(part.close)

    def _parts(self) -> "list[Courier | Closer | Inbox | Receiver]":
        """They close from the last to the first."""
        return [part for part in (*self.couriers, self._closer, self.inbox, self._receiver) if part is not None]


def _inbox_folder(root: Path, core: Core) -> InboxFolder:
    assert core.settings.database is not None
    own_files = [locate(core.settings.database.get_secret_value()), *(each.folder for each in core.registry)]
    for file in own_files:
        if isinstance(file, Path) and file.resolve().is_relative_to(root.resolve()):
            raise DemurError(
                f"{file} lies within the inbox, which would move it away. Give --inbox a folder of its own."
            )
    if not root.exists():
        log.warning("There is no folder %s, so it is made. If it is on a share, mount that and start again.", root)
    return InboxFolder(root)


def _outlets(settings: Settings, folder: InboxFolder | None) -> Iterator[Outlet]:
    if settings.dicom_peer is not None:
        from demur.hospital.peer import DicomPeer

        yield DicomPeer(settings)
    if folder is not None:
        yield InboxOutlet(folder)
    if settings.webhook is not None:
        from demur.hospital.webhook import Webhook

        yield Webhook(settings)
