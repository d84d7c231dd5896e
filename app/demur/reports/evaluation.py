"""Run a model over labelled images and measure it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from demur.calibration.measuring import assess_in_batches
from demur.datasets import ImageSet
from demur.datasets.identity import Indices
from demur.datasets.record import Record
from demur.datasets.roles import Role, roles_of
from demur.predictor import Predictor
from demur.reports.robustness import UnderChange, under_changes
from demur.reports.standing import standing
from demur.reports.statistics import Bin, Rate, aurc_difference, expected_calibration_error, reliability
from demur.schema import ModelInfo
from demur.triage.assessment import Assessment
from demur.triage.outcome import Finding, Outcome
from demur.triage.policy import Flags, Floats
from demur.triage.ranking import area_under_risk_coverage, error_auroc
from demur.wording import counted

SINGLE_PASS = "single_pass"
MAX_CLASSES_IN_MATRIX = 2000


@dataclass(frozen=True)
class Triage:
    coverage: Rate  # answered, of all cases
    error: Rate  # wrong, of the answered
    missed: Rate  # answered wrongly, of all cases


@dataclass(frozen=True)
class Ranking:
    aurc: float
    error_auroc: float | None


@dataclass(frozen=True)
class Accuracy:
    dropout_off: Rate
    per_sample: float
    monte_carlo_mean: Rate


@dataclass(frozen=True)
class MixUp:
    true_label: str
    label: str
    count: int
    answered: int


@dataclass(frozen=True)
class Figures:
    """The content of metrics.json."""

    outcome: Outcome
    more_needed: int | None  # independent cases, to settle an inconclusive outcome
    independent_cases: int
    unit: str  # what one of them is
    model: ModelInfo
    cases: int
    left_out: dict[str, int]  # by the part that they belong to
    unreadable: int
    caveats: list[str]
    accuracy: Accuracy
    overall: Triage
    classes: dict[str, Triage]
    abstained: dict[str, Rate]
    confusion: list[list[int]]  # [true][likeliest], over all cases. Empty where there are too many classes.
    confusion_answered: list[list[int]]
    mix_ups: list[MixUp]  # the commonest first
    calibration_error: float
    reliability: list[Bin]
    scores: dict[str, Ranking]
    aurc_minus_single_pass: tuple[float, float]  # an interval, for the model's own score
    changes: dict[str, UnderChange]


@dataclass(frozen=True)
class Evaluation:
    model: ModelInfo
    images: ImageSet
    indices: Indices
    truth: Indices
    assessment: Assessment
    plain: Floats  # [cases, classes], with dropout off
    samples_right: int
    caveats: list[str]
    finding: Finding = field(default_factory=lambda: Finding("uncertified"))
    left_out: dict[str, Indices] = field(default_factory=dict)
    changes: dict[str, UnderChange] = field(default_factory=dict)

    @cached_property
    def predicted(self) -> Indices:
        return np.asarray(self.assessment.mean.argmax(1))

    @cached_property
    def wrong(self) -> Flags:
        return np.asarray(self.predicted != self.truth)

    @cached_property
    def rankings(self) -> dict[str, tuple[Floats, Flags]]:
        """Each score with the mistakes it should find. The plain pass makes mistakes of its own."""
        sampled = {str(name): (scores, self.wrong) for name, scores in self.assessment.scores.items()}
        return sampled | {SINGLE_PASS: (1 - self.plain.max(1), self.plain.argmax(1) != self.truth)}

    @cached_property
    def figures(self) -> Figures:
        found, everyone = self.assessment, np.ones(len(self.truth), bool)
        bins = reliability(found.mean.max(1), ~self.wrong)
        return Figures(
            outcome=self.finding.outcome,
            more_needed=self.finding.more_needed,
            independent_cases=len(np.unique(self.images.units[self.indices])),
            unit="patient" if self.images.has_groups(self.indices) else "image",
            model=self.model,
            cases=len(self.truth),
            left_out={part: len(indices) for part, indices in self.left_out.items()},
            unreadable=len(self.images.unreadable),
            caveats=self.caveats,
            accuracy=Accuracy(
                dropout_off=Rate.of(~self.rankings[SINGLE_PASS][1]),
                per_sample=self.samples_right / (len(self.truth) * self.model.samples),
                monte_carlo_mean=Rate.of(~self.wrong),
            ),
            overall=self._triage(everyone),
            classes={label: self._triage(self.truth == number) for number, label in enumerate(self.model.labels)},
            abstained={"uncertain": Rate.of(found.uncertain), "unfamiliar": Rate.of(found.unfamiliar)},
            confusion=self._confusion(everyone),
            confusion_answered=self._confusion(found.answered),
            mix_ups=self._mix_ups(),
            calibration_error=expected_calibration_error(bins),
            reliability=bins,
            scores={
                name: Ranking(area_under_risk_coverage(*pair), error_auroc(*pair))
                for name, pair in self.rankings.items()
            },
            aurc_minus_single_pass=aurc_difference(self.rankings[self.model.score], self.rankings[SINGLE_PASS]),
            changes=self.changes,
        )

    def _triage(self, among: Flags) -> Triage:
        answered, wrong = self.assessment.answered[among], self.wrong[among]
        return Triage(Rate.of(answered), Rate.of(wrong[answered]), Rate.of(wrong & answered))

    def _mix_ups(self) -> list[MixUp]:
        labels, pairs = self.model.labels, np.stack([self.truth, self.predicted], axis=1)
        answered = Counter(map(tuple, pairs[self.wrong & self.assessment.answered]))
        counts = Counter(map(tuple, pairs[self.wrong])).most_common()
        return [MixUp(labels[true], labels[said], count, answered[true, said]) for (true, said), count in counts]

    def _confusion(self, among: Flags) -> list[list[int]]:
        if len(self.model.labels) > MAX_CLASSES_IN_MATRIX:
            return []
        counts = np.zeros((len(self.model.labels),) * 2, int)
        np.add.at(counts, (self.truth[among], self.predicted[among]), 1)
        rows: list[list[int]] = counts.tolist()
        return rows


def evaluate(
    predictor: Predictor,
    images: ImageSet,
    indices: Indices,
    caveat: str | None = None,
    *,
    left_out: dict[str, Indices] | None = None,
    changed_images: int = 0,
) -> Evaluation:
    """`changed_images` is how many of the images also go through each standard change."""
    truth = images.class_numbers(predictor.manifest.labels)
    plain, samples_right = [], []

    def parts() -> Iterator[Assessment]:
        for batch, part in assess_in_batches(predictor, images, indices, "Evaluating"):
            plain.append(predictor.without_dropout(images.pixels(batch)))
            samples_right.append(int((part.draws.argmax(2) == truth[batch, None]).sum()))
            yield part

    assessment = Assessment.join(parts())
    model = predictor.info_for(images.frame)
    seen_before = bool((roles_of(images, Record(predictor.spent))[indices] < Role.TEST).any())
    caveats = [caveat] if caveat else []
    if seen_before:
        caveats.append("The model has used these images before, so the figures may flatter it.")
    if len(np.unique(images.units[indices])) < 0.95 * len(indices):
        caveats.append("Many images share a patient or are copies. The outcome allows for that, but the ranges do not.")
    if picked := sum(not images.cases[index].random_sample for index in indices):
        caveats.append(
            f"The figures include {counted(picked, 'image')} outside the random sample. The outcome does not."
        )
    caveats += images.caveats()
    if images.unreadable:
        caveats.append(f"{counted(len(images.unreadable), 'file')} could not be read.")
    if predictor.manifest.provenance and model.guarantee:
        caveats += [f"On its certificate: {note}" for note in predictor.manifest.provenance.caveats]
    return Evaluation(
        model=model,
        images=images,
        indices=indices,
        truth=truth[indices],
        assessment=assessment,
        plain=np.concatenate(plain),
        samples_right=sum(samples_right),
        caveats=caveats,
        finding=standing(model, images, indices, assessment, seen_before=seen_before),
        left_out=left_out or {},
        changes=under_changes(predictor, images, indices, changed_images) if changed_images else {},
    )
