"""Running totals of an audit, so that reading it costs about the same however long it has run.

Verdicts come in any order and can be corrected, while the tests read the sample in the order drawn. So tallies are
stored for stretches of 64 places, of 128, of 256 and so on, as in a segment tree. Any start of the sample is a few
of those and a short rest. A change deletes the stretches that hold it, and the next reader adds them up again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, exists, select

from demur.review import direct
from demur.review.tables import decisions, draws, readings, totals, verdicts
from demur.values import digest
from demur.watch.audit import Terms
from demur.watch.tally import TALLY_FORMAT, Drawn, Tally

SHORTEST = 64
SIZES = [SHORTEST * 2**power for power in range(26)]

STORED = select(totals.c.tally).filter_by(**{column.name: bindparam(column.name) for column in totals.primary_key})


class AuditState(NamedTuple):
    number: int
    images: int
    cases: int
    changes: int  # while this stays, so does the audit's report


def forget(connection: Connection, audit: int, *, by_case: bool, place: int) -> None:
    """Delete every stretch that holds the place."""
    firsts = ", ".join(f":place / {size} * {size}" for size in SIZES)  # rounded down to each
    holds_it = f"first IN ({firsts}) AND first + size > :place"
    deletion = f"DELETE FROM totals WHERE audit = :audit AND by_case = :by_case AND {holds_it}"
    direct.run(connection, deletion, audit=audit, by_case=by_case, place=place)


class Totals:
    """Of one audit, within one transaction that may write."""

    def __init__(self, connection: Connection, audit: AuditState, terms: Terms) -> None:
        self.units: int = audit.cases if terms.by_case else audit.images
        self._connection, self._terms = connection, terms
        counted = digest([TALLY_FORMAT, terms.guarantee.model_dump(mode="json"), terms.labels])
        self._key = {"audit": audit.number, "by_case": terms.by_case, "terms": counted}
        self._read: dict[tuple[int, int], Tally] = {}

        place = draws.c.case_place if terms.by_case else draws.c.image_place
        # An image that was only seen as a look in its case has, for the audit, no verdict yet.
        was_read_blind = exists().where(
            readings.c.image == verdicts.c.image, readings.c.question == verdicts.c.question, readings.c.blind
        )
        its_verdict = and_(
            verdicts.c.image == draws.c.image, verdicts.c.question == decisions.c.question, was_read_blind
        )
        opinion = (decisions.c.source, decisions.c.label, decisions.c.confident)
        self._draws = (
            select(draws.c.image_place, draws.c.case, *opinion, verdicts.c.image.label("reviewed"), verdicts.c.value)
            .select_from(draws.join(decisions).outerjoin(verdicts, its_verdict))
            .where(draws.c.audit == audit.number, place >= bindparam("first"), place < bindparam("end"))
            .order_by(place, draws.c.decision)
        )

    def of_first(self, units: int) -> Tally:
        rest = units % SHORTEST
        tally = self._terms.tally([])
        for stretch in _stretches(units - rest):
            if stretch not in self._read:
                self._read[stretch] = self._stretch(*stretch)
            tally += self._read[stretch]
        return tally + self._count(units - rest, units) if rest else tally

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
        """Of the copies of an image, the first that has a label counts."""
        sample: dict[int, Drawn] = {}
        for place, case, source, label, confident, reviewed, verdict in self._connection.execute(
            self._draws, {"first": first, "end": end}
        ):
            earlier = sample.get(place)
            if earlier is None or (earlier.verdict is None and reviewed):
                sample[place] = Drawn(source, case, label, confident, reviewed is not None, verdict)
        return self._terms.tally(list(sample.values()))


def _stretches(units: int) -> Iterator[tuple[int, int]]:
    """The fewest that make up the first `units` places, as (first, size)."""
    first = 0
    for size in reversed(SIZES):
        if first + size <= units:
            yield first, size
            first += size
