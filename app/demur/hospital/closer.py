"""Close the studies and the inbox's cases to which no file has come for the quiet time."""

import time

from demur.errors import DatabaseFullError
from demur.hospital.chore import Chore
from demur.hospital.inbox import Inbox
from demur.hospital.intake import Intake
from demur.review import arrivals, calls, files
from demur.review.tables import AnyRow

CLOSED_BY = "Demur"


class Closer(Chore):
    def __init__(self, intake: Intake, inbox: Inbox | None) -> None:
        self._intake, self._inbox, self._seconds = intake, inbox, intake.settings.quiet_seconds
        super().__init__("closing of cases", pause_seconds=min(1, self._seconds / 4))

    def turn(self) -> bool:
        """Time is quiet only while files could have come. After a start or an outage, senders have some to catch up."""
        intake, fault = self._intake, self._intake.core.database_fault
        if fault and not isinstance(fault, DatabaseFullError):  # those refusals are on record, and closing makes room
            intake.note_an_outage()
        if intake.seconds_since_an_outage < self._seconds:
            return False
        with intake.database.reading() as connection:
            quiet_cases = arrivals.quiet_cases(connection, self._seconds)
        for case in quiet_cases:
            if not self.closing.is_set() and not self._has_more_to_come(case):
                self._close(case)
        return False

    def _has_more_to_come(self, case: AnyRow) -> bool:
        if self._inbox is None or not case.from_the_inbox:
            return False
        return self._inbox.may_have_more_of(case.name, seconds_quiet=time.time() - case.time - self._seconds)

    def _close(self, case: AnyRow) -> None:
        database = self._intake.database
        with database.writing() as connection:
            is_still_quiet = arrivals.stop_filling(connection, case)
            spare = calls.close(connection, case.name, case.model, CLOSED_BY) if is_still_quiet else []
        files.delete_unless_needed(database, spare)
