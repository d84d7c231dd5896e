"""Close the studies and the inbox's cases to which no file has come for the quiet time."""

import time

from demur.hospital.chore import Chore
from demur.hospital.inbox import Inbox
from demur.hospital.intake import Intake
from demur.review import arrivals, calls, files
from demur.review.tables import AnyRow

CLOSED_BY = "Demur"


class Closer(Chore):
    def __init__(self, intake: Intake, inbox: Inbox | None) -> None:
        self._intake, self._inbox, self._seconds = intake, inbox, intake.settings.quiet_seconds
        super().__init__("closer of cases", pause_seconds=min(1, self._seconds / 4))

    def turn(self) -> bool:
        """Time is quiet only while files could have come. After a start or an outage, senders have some to catch up."""
        intake = self._intake
        if intake.core.database_fault:
            intake.blind_at = time.monotonic()
        if time.monotonic() - intake.blind_at < self._seconds:
            return False
        with intake.database.reading() as connection:
            quiet_cases = arrivals.quiet_cases(connection, self._seconds)
        for case in quiet_cases:
            if not self.closing.is_set() and not (self._inbox and self._inbox.expects_more_of(case.name)):
                self._close(case)
        return False

    def _close(self, case: AnyRow) -> None:
        database = self._intake.database
        with database.writing() as connection:
            is_still_quiet = arrivals.stop_filling(connection, case)
            spare = calls.close(connection, case.name, case.model, CLOSED_BY) if is_still_quiet else []
        files.delete_unless_needed(database, spare)
