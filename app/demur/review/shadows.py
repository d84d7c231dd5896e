"""Store a shadow's answers, and read those of the random sample beside the live model's and the verdicts."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from demur.review import panels
from demur.review.tables import decisions, images, readings, shadow_answers, shadow_runs

LATEST_DRAWN = 5000  # the most that a report reads of a run


class Run(NamedTuple):
    """One version in the shadow of another."""

    model: str
    live_version: str
    shadow_version: str

    @property
    def reversed(self) -> "Run":
        return Run(self.model, self.shadow_version, self.live_version)


class Said(NamedTuple):
    label: str | None  # None where it failed on the image
    confident: bool
    probability: float | None = None


class Answer(NamedTuple):
    decision_id: str
    is_evidence: bool
    live: Said
    shadow: Said


class Sampled(NamedTuple):
    """An image of the random sample."""

    unit: int  # its case or, below zero, itself
    chance: float
    live: Said
    shadow: Said
    verdict: str | None
    is_unsettled: bool  # it has been read, but is in dispute, was not read blindly, or got "cannot tell"

    @property
    def reversed(self) -> "Sampled":
        return self._replace(live=self.shadow, shadow=self.live)


def store(connection: Connection, run: Run, answers: Sequence[Answer], skipped: int) -> None:
    counts = {
        "images": len(answers),
        "skipped": skipped,
        "failed": sum(each.shadow.label is None for each in answers),
        "agreed": sum(each.shadow.label == each.live.label for each in answers),
        "live_answered": sum(each.live.confident for each in answers),
        "shadow_answered": sum(each.shadow.confident for each in answers),
    }
    sums = {name: shadow_runs.c[name] + count for name, count in counts.items()}
    update = shadow_runs.update().filter_by(**run._asdict()).values(sums)
    number = connection.scalar(update.returning(shadow_runs.c.number))
    if number is None:
        new_run = run._asdict() | counts | {"time": time.time()}
        number = connection.scalar(shadow_runs.insert().returning(shadow_runs.c.number), new_run)

    by_id = {each.decision_id: each for each in answers}
    found = connection.execute(select(decisions.c.id, decisions.c.number).where(decisions.c.id.in_(by_id)))
    rows = [
        {"run": number, "decision": row.number, "is_evidence": by_id[row.id].is_evidence}
        | by_id[row.id].shadow._asdict()
        for row in found
    ]
    if rows:
        connection.execute(shadow_answers.insert(), rows)


class Totals(NamedTuple):
    images: int = 0
    skipped: int = 0
    failed: int = 0
    agreed: int = 0
    live_answered: int = 0
    shadow_answered: int = 0


def both_ways(connection: Connection, run: Run) -> tuple[float | None, Totals, list[Sampled]]:
    """Since when the two have run side by side, with all that they saw, also while they had each other's place."""
    own, other = (
        connection.execute(select(shadow_runs).filter_by(**each._asdict())).first() for each in (run, run.reversed)
    )
    counts = [Totals()]
    sample: dict[int, Sampled] = {}
    if other:
        counts.append(Totals(other.images, other.skipped, 0, other.agreed, other.shadow_answered, other.live_answered))
        sample = {original: image.reversed for original, image in _sample(connection, other.number).items()}
    if own:
        counts.append(Totals(*(getattr(own, name) for name in Totals._fields)))
        for original, image in _sample(connection, own.number).items():
            _keep_one_copy(sample, original, image)
    since = min((each.time for each in (own, other) if each), default=None)
    return since, Totals(*map(sum, zip(*counts, strict=True))), list(sample.values())


def _sample(connection: Connection, run_number: int) -> dict[int, Sampled]:
    """The verdict is the one that judges the live model. Of an image's copies, one counts: with a verdict, if any."""
    original = func.coalesce(images.c.copy_of, images.c.number).label("original")
    of_the_live = [decisions.c[name] for name in ("image", "question", "chance", "label", "confident")]
    of_the_shadow = shadow_answers.c.label.label("shadow_label"), shadow_answers.c.confident.label("shadow_confident")
    drawn = (
        select(original, images.c.case, *of_the_live, *of_the_shadow)
        .select_from(shadow_answers.join(decisions).join(images))
        .where(shadow_answers.c.run == run_number, shadow_answers.c.is_evidence.is_(True))
        .order_by(shadow_answers.c.decision.desc())
        .limit(LATEST_DRAWN)
    )
    found = panels.where(connection, readings.c.image.in_(select(drawn.subquery().c.image)))

    by_original: dict[int, Sampled] = {}
    for row in reversed(connection.execute(drawn).all()):
        panel = found[row.image, row.question]
        reading = panel.evidence_on(row.label)
        verdict = reading.value if reading else None
        image = Sampled(
            unit=-row.original if row.case is None else row.case,
            chance=row.chance,
            live=Said(row.label, row.confident),
            shadow=Said(row.shadow_label, row.shadow_confident),
            verdict=verdict,
            is_unsettled=bool(panel.entries) and verdict is None,
        )
        _keep_one_copy(by_original, row.original, image)
    return by_original


def _keep_one_copy(sample: dict[int, Sampled], original: int, image: Sampled) -> None:
    """The first of those that people have got furthest with."""

    def progress(copy: Sampled) -> tuple[bool, bool]:
        return copy.verdict is not None, copy.is_unsettled

    if original not in sample or progress(image) > progress(sample[original]):
        sample[original] = image
