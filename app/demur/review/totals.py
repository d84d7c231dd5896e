"""Running totals of an audit, so that reading it costs about the same however long it has run.

Verdicts come in any order, while the tests read the sample in the order drawn, case by case. So tallies are stored for
stretches of 32 cases, of 64, of 128 and so on, as in a segment tree. Any start of the sample is a few of those and a
short rest. A change deletes the stretches that hold it, and the next reader adds them up again.
"""

from collections.abc import Callable, Iterator

from sqlalchemy import Connection, bindparam, select

from demur.review import direct
from demur.review.audits import AuditState
from demur.review.tables import totals
from demur.values import digest
from demur.watch.audit import Terms
from demur.watch.tally import TALLY_FORMAT, Drawn, Tally

SHORTEST = 32
SIZES = [SHORTEST * 2**power for power in range(26)]
COURSE_POINTS = 30

STORED = select(totals.c.tally).filter_by(**{column.name: bindparam(column.name) for column in totals.primary_key})

# Reads the cases of an audit from one place up to another.
Sample = Callable[[Connection, AuditState, int, int], list[Drawn]]


def forget(connection: Connection, audit: int, place: int) -> None:
    """Delete every stretch that holds the place."""
    firsts = ", ".join(f":place / {size} * {size}" for size in SIZES)  # rounded down to each
    deletion = f"DELETE FROM totals WHERE audit = :audit AND first IN ({firsts}) AND first + size > :place"
    direct.run(connection, deletion, audit=audit, place=place)


class Totals:
    """Of one audit, within one transaction that may write."""

    def __init__(self, connection: Connection, audit: AuditState, terms: Terms, sample: Sample) -> None:
        self._connection, self._audit, self._terms, self._sample = connection, audit, terms, sample
        counted = digest([TALLY_FORMAT, terms.words, list(terms.labels), terms.by_patient])
        self._key = {"audit": audit.number, "terms": counted}
        self._read: dict[tuple[int, int], Tally] = {}

    def whole(self) -> Tally:
        rest = self._audit.cases % SHORTEST
        stored = self._audit.cases - rest
        return self._of_first(stored) + self._count(stored, stored + rest)

    def course(self) -> list[Tally]:
        """As the sample grew, from no case to nearly all."""
        step = max(1, self._audit.cases // COURSE_POINTS)
        if step >= SHORTEST:
            return [self._of_first(size) for size in range(0, self._audit.cases, step - step % SHORTEST)]
        tallies = [self._terms.tally([])]
        for first in range(0, self._audit.cases - step, step):
            tallies.append(tallies[-1] + self._count(first, first + step))
        return tallies if self._audit.cases else []

    def _of_first(self, cases: int) -> Tally:
        """A multiple of the shortest stretch."""
        tally = self._terms.tally([])
        for stretch in _stretches(cases):
            if stretch not in self._read:
                self._read[stretch] = self._stretch(*stretch)
            tally += self._read[stretch]
        return tally

    def _stretch(self, first: int, size: int) -> Tally:
        key = self._key | {"first": first, "size": size}
        if stored := self._connection.scalar(STORED, key):
            return Tally.from_json(stored)
        if size == SHORTEST:
            tally = self._count(first, first + size)
        else:
            half = size // 2
            tally = self._stretch(first, half) + self._stretch(first + half, half)
        self._connection.execute(totals.insert(), key | {"tally": tally.to_json()})
        return tally

    def _count(self, first: int, end: int) -> Tally:
        return self._terms.tally(self._sample(self._connection, self._audit, first, end))


def _stretches(cases: int) -> Iterator[tuple[int, int]]:
    """The fewest that make up the first `cases` places, as (first, size)."""
    first = 0
    for size in reversed(SIZES):
        if first + size <= cases:
            yield first, size
            first += size
