"""What the DICOM port and the inbox share: their way into the core, from a thread of their own."""

import asyncio
import hashlib
import json
import time
from typing import Literal, get_args

from prometheus_client import Counter

from demur.decision import NOT_DECIDED, Arrival, Upload
from demur.errors import AlreadyDecidedError, RecordError, SeveralFramesError
from demur.hospital.instance import IDS, Instance
from demur.serving.core import Core
from demur.serving.oversight import Undecided
from demur.serving.reviewed import Reviewed

Door = Literal["dicom", "inbox"]
Outcome = Literal["decided", "repeated", "unreadable", "no_image", "unrouted", "deferred"]

SEVERAL_FRAMES = "The file holds several frames, and only single images are decided."


class Intake:
    loop: asyncio.AbstractEventLoop

    def __init__(self, core: Core) -> None:
        assert isinstance(core.oversight, Reviewed), "the settings require a database"
        self.core, self.settings, self.database = core, core.settings, core.oversight.database
        self._last_outage = time.monotonic()  # a start ends one
        about = "Files that came by DICOM or from the inbox."
        self._arrivals = Counter("demur_arrivals", about, ["door", "outcome"], registry=core.metrics.registry)

    def announce(self, door: Door) -> None:
        """Series start at zero, or `rate` would miss their first increase."""
        for outcome in get_args(Outcome):
            self._arrivals.labels(door, outcome)

    def count(self, door: Door, outcome: Outcome) -> None:
        self._arrivals.labels(door, outcome).inc()

    def note_an_outage(self) -> None:
        """A file may have been turned away just now, and nothing of that is on record."""
        self._last_outage = time.monotonic()

    @property
    def seconds_since_an_outage(self) -> float:
        return time.monotonic() - self._last_outage

    def arrival_of(self, instance: Instance) -> Arrival:
        """With no peer to report to, nothing of the patient is kept but the UIDs."""
        header, has_a_peer = instance.header, self.settings.dicom_peer is not None
        return Arrival(
            # A PACS that has moved an image to another patient or study sends it again, and wants a report there.
            key=key_of(*instance.patient, header["StudyInstanceUID"], header["SOPInstanceUID"]),
            transfer_syntax=instance.transfer_syntax,
            pixels_sha256=instance.pixels_sha256,
            patient=key_of(*instance.patient) if instance.patient else "",
            header=header if has_a_peer else {keyword: header[keyword] for keyword in IDS},
            report_per=self.settings.dicom_reports if has_a_peer else None,
        )

    def decide(self, upload: Upload) -> Literal["decided", "repeated"]:
        """Once this returns, the decision and its results are on record."""
        try:
            asyncio.run_coroutine_threadsafe(self.core.submit(upload), self.loop).result()
        except AlreadyDecidedError:
            return "repeated"
        return "decided"

    def note_unreadable(self, upload: Upload, reason: str) -> None:
        """Its result says so."""
        self._note_undecided(upload, reason)

    def note_deferred(self, upload: Upload) -> None:
        """Its case gets no call until it has come again."""
        try:
            self._note_undecided(upload, NOT_DECIDED)
        except RecordError:
            self.note_an_outage()

    def too_large(self) -> str:
        return f"The file is over the limit of {self.settings.max_body_bytes:,} bytes. Raise DEMUR_MAX_BODY_BYTES."

    def _note_undecided(self, upload: Upload, reason: str) -> None:
        self.core.oversight.note_refusals([Undecided(self.core.registry.get(upload.model).info, upload, reason)])


def key_of(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()


def reason_for(error: Exception) -> str:
    """Nobody can pick a frame here, as the error itself advises."""
    return SEVERAL_FRAMES if isinstance(error, SeveralFramesError) else str(error)
