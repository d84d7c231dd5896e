"""One file's way from the inbox to `done` or `failed`. It moves only once what became of it is on record."""

import hashlib
import os
import stat
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import NamedTuple

from demur.decision import MAX_CASE_LENGTH, Arrival, Upload, is_plain_text
from demur.errors import DeadlineError, ImageError, InferenceError, OverloadError, RecordError
from demur.hospital.inbox_folder import DONE, InboxFolder, another_name
from demur.hospital.intake import Intake, Outcome, key_of, reason_for
from demur.images.decoding import is_dicom
from demur.images.files import is_stray, printable
from demur.review import arrivals, deliveries
from demur.schema.outbox import ImageResult, Result

SOURCE = "inbox"
NO_IMAGE = "It is no image, so it does not count in its case."
NO_PLAIN_FILE = "It is a link or a device, and only plain files are read."
NO_CASE_ID = f"Its folder's name is the case id, which has at most {MAX_CASE_LENGTH} characters and no control ones."


class ChangedError(Exception):
    """The file is still being written."""


class Version(NamedTuple):
    """What tells that a file has changed."""

    size: int
    modified: int
    changed: int  # a copy may keep its source's size and time from the start
    is_a_plain_file: bool

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, stat.S_ISREG(status.st_mode))


def case_of(path: PurePath) -> str | None:
    """The subfolder that it is in, at any depth. Names that are not Unicode stay distinct."""
    return os.fsencode(path.parts[0]).decode(errors="backslashreplace").strip() if len(path.parts) > 1 else None


class InboxFile:
    def __init__(self, folder: InboxFolder, intake: Intake, path: PurePath, version: Version) -> None:
        self._folder, self._intake, self._path, self._version = folder, intake, path, version
        self._case, self._model = case_of(path), intake.core.registry.get(None).name

    def take(self, *, is_the_last_try: bool) -> Outcome:
        """Before the last try, it raises for a file that cannot be read, since that may be half written."""
        case, limit = self._case, self._intake.settings.max_body_bytes
        if is_stray(self._path):
            return self._fail("no_image", NO_IMAGE)
        if not self._version.is_a_plain_file:
            return self._fail("unreadable", NO_PLAIN_FILE)
        if case is not None and not (0 < len(case) <= MAX_CASE_LENGTH and is_plain_text(case)):
            return self._fail("unreadable", NO_CASE_ID)

        with (self._folder.root / self._path).open("rb") as file:
            content = file.read(min(self._version.size, limit))
            whole = hashlib.file_digest(file, lambda: hashlib.sha256(content))  # with any rest, past the limit
        self._require_unchanged()
        upload = self._as_an_upload(content, key_of(self._path.as_posix(), whole.hexdigest()))
        if upload is None:
            return self._fail("no_image", NO_IMAGE)
        try:
            if self._version.size > limit:
                raise ImageError(self._intake.too_large())
            return self._decide(upload)
        except (ImageError, InferenceError) as error:
            if not is_the_last_try:
                raise
            self._intake.note_unreadable(upload, reason_for(error))
            return self._fail("unreadable", reason_for(error))

    def _as_an_upload(self, content: bytes, key: str) -> Upload | None:
        """None for DICOM that is no image. A DICOM image in no subfolder has its study for a case."""
        arrival = Arrival(key)
        if is_dicom(content):
            from demur.hospital.header import read_instance  # not at the top: many an inbox never needs pydicom

            instance = read_instance(content)
            if not instance.is_an_image:
                return None
            arrival, self._case = self._intake.arrival_of(instance), self._case or instance.header["StudyInstanceUID"]
        arrival = replace(arrival, key=key, file=self._name_in_done().as_posix())
        return Upload(content, source=SOURCE, case=self._case, model=self._model, arrival=arrival)

    def _name_in_done(self) -> PurePath:
        """An earlier file may have been cleared away. Its verdict must still not come to lie beside this one."""
        with self._intake.database.reading() as connection:
            is_on_record = arrivals.has_the_name(connection, self._path.as_posix())
        return another_name(self._path) if is_on_record else self._folder.free_name(self._path, DONE)

    def _decide(self, upload: Upload) -> Outcome:
        assert upload.arrival
        try:
            outcome = self._intake.decide(upload)
        except (OverloadError, DeadlineError, RecordError):
            if upload.case and case_of(self._path) is None:  # no subfolder keeps its study open
                self._intake.note_deferred(upload)
            raise
        arrival = upload.arrival if outcome == "decided" else self._as_it_came_before(upload.arrival)
        self._require_unchanged()
        self._folder.finish(self._path, PurePath(str(arrival.file)))
        return outcome

    def _as_it_came_before(self, arrival: Arrival) -> Arrival:
        """As after a restart. Its results have the name that it was given then, and are written again if need be."""
        with self._intake.database.writing() as connection:
            earlier = arrivals.decided_copy(connection, arrival, self._model)
            if earlier is None:
                raise ChangedError  # it has just been erased, so it is new again
            if not (self._folder.root / DONE / f"{earlier.arrival.file}.json").exists():
                deliveries.send_to_the_inbox_again(connection, earlier.number)
        return earlier.arrival

    def _fail(self, outcome: Outcome, reason: str) -> Outcome:
        self._require_unchanged()
        about = ImageResult(
            decision_id=None,
            case=self._case,
            source=SOURCE,
            model=self._model,
            image_sha256=None,
            file=printable(self._path.as_posix()),
            reason=reason,
        )
        why = Result(id=uuid.uuid4().hex, type="image.unreadable", timestamp=datetime.now(UTC), data=about)
        self._folder.fail(self._path, why)
        return outcome

    def _require_unchanged(self) -> None:
        if Version.of((self._folder.root / self._path).lstat()) != self._version:
            raise ChangedError
