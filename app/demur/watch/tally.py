"""Count a stretch of the audit's sample. Tallies add up, so a long sample need not be read again.

An image with no settled verdict, or with "cannot tell", never counts in the model's favour. So each promise is counted
twice, as for any missing data: on the images with a verdict, and with the worst for the others.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from pydantic import TypeAdapter

from demur.arrays import Flags, Floats, Indices
from demur.certify.promises import Promise
from demur.tasks import Task
from demur.tasks.questions import UNKNOWN, is_wrong
from demur.watch.readers import Panel
from demur.watch.sequential import Cusum, Units

TALLY_FORMAT = 3  # tallies are stored. Raise it with any change in what they count, and they are made again.


@dataclass(frozen=True)
class Drawn:
    """One question on one image of the sample."""

    case: Hashable | None
    label: str
    confident: bool
    reviewed: bool
    verdict: str | None
    weight: float = 1  # in inverse proportion to its chance
    unsettled: bool = False  # it has been read, but its readings do not settle it yet
    recheck_chance: float = 1  # below 1 if only a random second reading could have found it wrong

    @classmethod
    def as_read(cls, panel: Panel, case: Hashable | None, label: str, *, confident: bool, weight: float) -> "Drawn":
        reading = panel.evidence_on(label)
        if reading is None:
            return cls(case, label, confident, False, None, weight, unsettled=bool(panel.entries))
        return cls(case, label, confident, True, reading.value, weight, recheck_chance=panel.recheck_chance(label) or 1)

    @classmethod
    def each_question(
        cls, panel: Panel, task: Task, case: Hashable | None, opinion: str, *, confident: bool, weight: float
    ) -> list["Drawn"]:
        return [
            cls.as_read(
                its_panel, case, said or task.answers[0], confident=confident and said is not None, weight=weight
            )
            for its_panel, said in zip(panel.by_question(task), task.split(opinion), strict=True)
        ]


@dataclass(frozen=True)
class PromiseTally:
    judged: int
    errors: int
    unresolved: int
    as_seen: Units  # the cases, by their images that have a verdict
    cannot_tell: Units  # the images that will stay unresolved, as errors
    at_worst: Units
    images_at_worst: Units
    cusum: Cusum
    excess: float  # of errors over the promise, with those that first readers missed. It is weighted.

    def __add__(self, later: "PromiseTally") -> "PromiseTally":
        return PromiseTally(*(getattr(self, each.name) + getattr(later, each.name) for each in fields(self)))


@dataclass(frozen=True)
class Tally:
    drawn: int
    cases: int  # an image with no case counts as one
    reviewed: int
    labelled: int
    unsettled: int
    with_a_case: int
    promises: list[PromiseTally]

    @classmethod
    def of(
        cls,
        drawn: Sequence[Drawn],
        promises: list[Promise],
        labels: Sequence[str],
        *,
        by_patient: bool,
        questions: int = 1,
    ) -> "Tally":
        """`drawn` has each image's questions in a row. All of a case's images must be in one stretch."""
        samples = [_Sample.of(drawn[number::questions], labels) for number in range(questions)]
        images = [drawn[start : start + questions] for start in range(0, len(drawn), questions)]
        return cls(
            drawn=len(images),
            cases=len(np.unique(samples[0].cases)),
            reviewed=sum(all(each.reviewed for each in image) for image in images),
            labelled=int(np.all([sample.truth != UNKNOWN for sample in samples], axis=0).sum()),
            unsettled=sum(any(each.unsettled for each in image) for image in images),
            with_a_case=sum(image[0].case is not None for image in images),
            promises=[_count(promise, samples[promise.question], by_patient=by_patient) for promise in promises],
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
    reviewed: Flags
    predicted: Indices
    truth: Indices  # or UNKNOWN
    cases: Indices  # numbered as they first appear
    weights: Floats
    recheck_chances: Floats

    @classmethod
    def of(cls, drawn: Sequence[Drawn], labels: Sequence[str]) -> "_Sample":
        class_number: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
        owners = [("image", place) if each.case is None else ("case", each.case) for place, each in enumerate(drawn)]
        case_number = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        return cls(
            answered=np.array([each.confident for each in drawn], bool),
            reviewed=np.array([each.reviewed for each in drawn], bool),
            predicted=np.array([class_number[each.label] for each in drawn], np.intp),
            truth=np.array([class_number.get(each.verdict, UNKNOWN) for each in drawn], np.intp),
            cases=np.array([case_number[owner] for owner in owners], np.intp),
            weights=np.array([each.weight for each in drawn], np.float64),
            recheck_chances=np.array([each.recheck_chance for each in drawn], np.float64),
        )

    def votes(self, voters: Flags) -> Floats:
        """Weights under which the voters of each case share one vote."""
        voters_in_case = np.bincount(self.cases, weights=voters).clip(min=1)
        return np.asarray(1 / voters_in_case[self.cases])

    def by_case(self, weights: Floats) -> Floats:
        return np.bincount(self.cases, weights=weights).astype(np.float64)


def _count(promise: Promise, sample: _Sample, *, by_patient: bool) -> PromiseTally:
    has_verdict = sample.truth != UNKNOWN
    trials = promise.trials(sample.answered, sample.predicted, sample.truth) & has_verdict
    failures = trials & sample.answered & is_wrong(sample.predicted, sample.truth)
    unresolved = ~has_verdict & _could_fail(promise, sample)

    seen = worst = sample.weights
    if by_patient:  # for a miss rate, only those images vote that are, or could be, of the class
        voters = trials | unresolved if promise.kind == "miss" else np.ones(len(trials), bool)
        seen, worst = sample.votes(voters & has_verdict), sample.votes(voters)
    seen_trials, seen_failures = sample.by_case(seen * trials), sample.by_case(seen * failures)
    worst_trials, worst_failures = worst * (trials | unresolved), worst * (failures | unresolved)
    untold = worst * (unresolved & sample.reviewed)
    return PromiseTally(
        judged=int(trials.sum()),
        errors=int(failures.sum()),
        unresolved=int(unresolved.sum()),
        as_seen=Units.of(seen_trials, seen_failures),
        cannot_tell=Units.of(untold, untold),
        at_worst=Units.of(sample.by_case(worst_trials), sample.by_case(worst_failures)),
        images_at_worst=Units([]) if by_patient else Units.of(worst_trials, worst_failures),
        cusum=Cusum.of(seen_trials, seen_failures, promise.rate),
        excess=float(sample.weights @ (failures / sample.recheck_chances - promise.rate * trials)),
    )


def _could_fail(promise: Promise, sample: _Sample) -> Flags:
    """Whether some true label would make the image a failure."""
    if promise.kind == "error":
        return sample.answered
    says_it = sample.predicted == promise.label
    return np.asarray(sample.answered & (says_it if promise.kind == "false" else ~says_it))
