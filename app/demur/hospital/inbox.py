"""Watch the inbox, and take each file once it is whole. It is listed again and again, as a share sends no events."""

import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePath

from demur.errors import DemurError, ImageError, InferenceError, RecordError
from demur.hospital.chore import Chore, without_its_message
from demur.hospital.inbox_file import ChangedError, InboxFile, Version, case_of
from demur.hospital.inbox_folder import InboxFolder
from demur.hospital.intake import Intake
from demur.schema.outbox import InboxReport

log = logging.getLogger(__name__)

UNFINISHED_SUFFIXES = {".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload"}
# A writer may stall. So a file gets this many settling times if it looks damaged, or may still be open.
PATIENCE_IF_DAMAGED, PATIENCE_IF_OPEN = 8, 30
IN_HAND, TURN_SECONDS, RETRY_SECONDS = 8, 5, 5
EMPTY_FOLDER_SECONDS = 60  # at least, since a scanner may not make its folder again


@dataclass
class Waiting:
    """A file as it was last seen. Times are by this machine's monotonic clock: a share's own may be far off."""

    version: Version
    first_seen: float  # under this name, in any version
    since: float = field(default_factory=time.monotonic)
    not_before: float = 0
    has_failed: bool = False
    error: str | None = None  # why it stays, through no fault of its own


class Inbox(Chore):
    def __init__(self, folder: InboxFolder, intake: Intake) -> None:
        settings = intake.settings
        self._folder, self._intake, self._settle_seconds = folder, intake, settings.inbox_settle_seconds
        super().__init__("inbox", min(1, self._settle_seconds / 2), settings.request_timeout_seconds)
        self._waiting: dict[PurePath, Waiting] = {}
        self._first_seen: dict[str | None, float] | None = None  # see `_files_to_come`. None while that is not known.
        self._report = InboxReport(waiting=0, error=None)
        self._pool = ThreadPoolExecutor(IN_HAND, "inbox")
        self._tidied_at = time.monotonic()
        intake.announce("inbox")
        metrics = intake.core.metrics
        metrics.offer("inbox_waiting", "Files in the inbox that have not been taken.", lambda: self.report().waiting)
        metrics.offer("inbox_up", "0 while a file cannot be listed, taken or moved.", lambda: not self.report().error)
        log.info("Watching the inbox %s.", folder.root)

    def report(self) -> InboxReport:
        return self._report

    def may_have_more_of(self, case: str, seconds_quiet: float) -> bool:
        """A file in no subfolder may be of any study. It counts unless it came after that had gone quiet."""
        first_seen = self._first_seen
        if first_seen is None or case in first_seen:
            return True
        return first_seen.get(None, math.inf) < time.monotonic() - seconds_quiet

    def close(self) -> None:
        super().close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def turn(self) -> bool:
        self._look()
        now = time.monotonic()
        ready = sorted(path for path, file in self._waiting.items() if self._is_ready(path, file, now))
        for start in range(0, len(ready), IN_HAND):
            if self.closing.is_set() or time.monotonic() > now + TURN_SECONDS:
                return True
            list(self._pool.map(self._take, ready[start : start + IN_HAND]))
        self._tidy()
        return bool(ready)

    def _look(self) -> None:
        faults: list[OSError] = []
        seen = {path: Version.of(status) for path, status in self._folder.files(faults)}
        self._waiting = {path: _as_it_is_now(self._waiting.get(path), version) for path, version in seen.items()}

        finished = [path for path in seen if not _is_unfinished(path)]
        self._first_seen = None if faults else self._files_to_come()
        errors = [f"The inbox cannot be listed in full: {fault.strerror}." for fault in faults]
        errors += [file.error for file in self._waiting.values() if file.error]
        error = errors[0] if errors else None
        if error and error != self._report.error:
            log.warning("%s", error)
        self._report = InboxReport(waiting=len(finished), error=error)

    def _files_to_come(self) -> dict[str | None, float]:
        """By subfolder, since when the oldest has been there."""
        recently = time.monotonic() - self._intake.settings.quiet_seconds
        first_seen: dict[str | None, float] = {}
        for path, file in self._waiting.items():
            case = case_of(path)
            is_abandoned = _is_unfinished(path) and file.since < recently
            is_noted_in_its_study = case is None and file.error is not None
            if not is_abandoned and not is_noted_in_its_study:
                first_seen[case] = min(file.first_seen, first_seen.get(case, math.inf))
        return first_seen

    def _is_ready(self, path: PurePath, file: Waiting, now: float) -> bool:
        return now >= max(file.since + self._settle_seconds, file.not_before) and not _is_unfinished(path)

    def _take(self, path: PurePath) -> None:
        file = self._waiting[path]
        is_recent = time.monotonic() < file.since + PATIENCE_IF_OPEN * self._settle_seconds
        if is_recent and file.version.is_a_plain_file and self._folder.may_be_open_for_writing(path):
            file.not_before = time.monotonic() + self._settle_seconds
            return
        try:
            outcome = InboxFile(self._folder, self._intake, path, file.version).take(is_the_last_try=file.has_failed)
        except (ChangedError, FileNotFoundError):
            file.not_before = time.monotonic() + self._settle_seconds
        except (ImageError, InferenceError):
            file.has_failed = True
            file.not_before = time.monotonic() + (PATIENCE_IF_DAMAGED - 1) * self._settle_seconds
        except Exception as error:
            self._intake.count("inbox", "deferred")
            file.error, file.not_before = _why_it_stays(error), time.monotonic() + RETRY_SECONDS
        else:
            self._intake.count("inbox", outcome)

    def _tidy(self) -> None:
        seconds = max(EMPTY_FOLDER_SECONDS, self._intake.settings.quiet_seconds)
        if time.monotonic() - self._tidied_at > seconds / 4:
            self._tidied_at = time.monotonic()
            self._folder.remove_emptied(unchanged_since=time.time() - seconds)


def _as_it_is_now(known: Waiting | None, version: Version) -> Waiting:
    if known is None:
        return Waiting(version, first_seen=time.monotonic())
    return known if known.version == version else Waiting(version, known.first_seen)


def _is_unfinished(path: PurePath) -> bool:
    """Programs write under such a name, and rename the file or its folder when it is whole."""
    return any(part.startswith(".") or PurePath(part).suffix.lower() in UNFINISHED_SUFFIXES for part in path.parts)


def _why_it_stays(error: Exception) -> str:
    """Without its name, which may be the patient's."""
    if isinstance(error, OSError):
        return f"A file of the inbox cannot be read or moved: {error.strerror}."
    if isinstance(error, RecordError):
        return "A file of the inbox cannot be recorded: the database or the decision log is down or full."
    cause = error if isinstance(error, DemurError) else without_its_message(error)
    return f"A file of the inbox got no decision: {cause}"
