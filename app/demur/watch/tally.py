"""Count a stretch of the audit's sample. Tallies add up, so a long sample need not be read again.

An image with no verdict, or with "cannot tell", never counts in the model's favour. So each promise is counted twice,
as for any missing data: on the images with a verdict, and with the worst for the others.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from demur.arrays import Flags, Floats, Indices
from demur.certify.promises import Promise
from demur.watch.sequential import Cusum

TALLY_FORMAT = 2  # tallies are stored. Raise it with any change in what they count, and they are made again.
UNKNOWN = -1


@dataclass(frozen=True)
class Drawn:
    """One image of the sample."""

    source: str
    case: Hashable | None
    label: str
    confident: bool
    reviewed: bool
    verdict: str | None


@dataclass(frozen=True)
class Votes:
    """Each unit has one vote. These are the parts that are trials, and that are failures."""

    trials: float
    failures: float

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(self.trials + other.trials, self.failures + other.failures)


@dataclass(frozen=True)
class PromiseTally:
    judged: int
    errors: int
    unresolved: int
    as_seen: Votes
    at_worst: Votes
    cusum: Cusum

    def __add__(self, later: "PromiseTally") -> "PromiseTally":
        return PromiseTally(**{name: value + getattr(later, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Tally:
    drawn: int
    reviewed: int
    labelled: int
    with_a_case: int
    verdicts_by_source: Counter[str]  # on images that the model answered
    errors_by_source: Counter[str]
    promises: list[PromiseTally]

    @classmethod
    def of(cls, drawn: Sequence[Drawn], promises: list[Promise], labels: Sequence[str], *, by_case: bool) -> "Tally":
        """By case, all of a case's images must be in one stretch."""
        sample = _Sample.of(drawn, labels, by_case=by_case)
        judged = [each for each in drawn if each.confident and each.verdict is not None]
        return cls(
            drawn=len(drawn),
            reviewed=sum(each.reviewed for each in drawn),
            labelled=int((sample.truth != UNKNOWN).sum()),
            with_a_case=sum(each.case is not None for each in drawn),
            verdicts_by_source=Counter(each.source for each in judged),
            errors_by_source=Counter(each.source for each in judged if each.verdict != each.label),
            promises=[_count(promise, sample) for promise in promises],
        )

    def __add__(self, later: "Tally") -> "Tally":
        sums = {name: value + getattr(later, name) for name, value in vars(self).items() if name != "promises"}
        pairs = zip(self.promises, later.promises, strict=True)
        return Tally(**sums, promises=[ours + theirs for ours, theirs in pairs])

    def to_json(self) -> str:
        return _AS_JSON.dump_json(self).decode()

    @staticmethod
    def from_json(text: str) -> "Tally":
        return _AS_JSON.validate_json(text)


_AS_JSON = TypeAdapter(Tally)


@dataclass(frozen=True)
class _Sample:
    """The drawn images as arrays, with their classes by number."""

    answered: Flags
    predicted: Indices
    truth: Indices  # or UNKNOWN
    units: Indices  # numbered as they first appear

    @classmethod
    def of(cls, drawn: Sequence[Drawn], labels: Sequence[str], *, by_case: bool) -> "_Sample":
        class_number: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
        owners = [
            ("case", each.case) if by_case and each.case is not None else ("image", place)
            for place, each in enumerate(drawn)
        ]
        unit_number = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        return cls(
            answered=np.array([each.confident for each in drawn], bool),
            predicted=np.array([class_number[each.label] for each in drawn], np.intp),
            truth=np.array([class_number.get(each.verdict, UNKNOWN) for each in drawn], np.intp),
            units=np.array([unit_number[owner] for owner in owners], np.intp),
        )

    def shares(self, images: Flags, voters: Flags) -> Floats:
        """For each unit, the share of its voters that those images are."""
        voters_in_unit = np.bincount(self.units, weights=voters).clip(min=1)
        return np.asarray(np.bincount(self.units, weights=images) / voters_in_unit)


def _count(promise: Promise, sample: _Sample) -> PromiseTally:
    has_verdict = sample.truth != UNKNOWN
    trials = promise.trials(sample.answered, sample.predicted, sample.truth) & has_verdict
    failures = trials & sample.answered & (sample.predicted != sample.truth)
    unresolved = ~has_verdict & _could_fail(promise, sample)

    # A unit's images share its vote. For a miss rate, only those do that are, or could be, of the class.
    voters = trials | unresolved if promise.kind == "miss" else np.ones(len(trials), bool)
    seen_trials, seen_failures = (sample.shares(images, voters & has_verdict) for images in (trials, failures))
    worst_trials, worst_failures = (sample.shares(images | unresolved, voters) for images in (trials, failures))
    return PromiseTally(
        judged=int(trials.sum()),
        errors=int(failures.sum()),
        unresolved=int(unresolved.sum()),
        as_seen=Votes(float(seen_trials.sum()), float(seen_failures.sum())),
        at_worst=Votes(float(worst_trials.sum()), float(worst_failures.sum())),
        cusum=Cusum.of(seen_trials, seen_failures, promise.rate),
    )


def _could_fail(promise: Promise, sample: _Sample) -> Flags:
    """Whether some true label would make the image a failure."""
    if promise.kind == "error":
        return sample.answered
    says_it = sample.predicted == promise.label
    return np.asarray(sample.answered & (says_it if promise.kind == "false" else ~says_it))
