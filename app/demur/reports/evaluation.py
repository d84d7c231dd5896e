"""Run a model over labelled images and measure it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.calibration import assess_in_batches
from demur.datasets import ImageSet
from demur.datasets.image_set import Indices
from demur.predictor import Predictor
from demur.reports.statistics import Bin, Rate, aurc_difference, expected_calibration_error, reliability
from demur.schema import ModelInfo
from demur.triage.assessment import Assessment
from demur.triage.policy import Flags, Floats
from demur.triage.ranking import area_under_risk_coverage, error_auroc

SINGLE_PASS = "single_pass"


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
class Figures:
    """The content of metrics.json."""

    model: ModelInfo
    cases: int
    unreadable: int
    caveats: list[str]
    accuracy: Accuracy
    overall: Triage
    classes: dict[str, Triage]
    abstained: dict[str, Rate]
    confusion: list[list[int]]  # [true][likeliest], over all cases
    confusion_answered: list[list[int]]
    calibration_error: float
    reliability: list[Bin]
    scores: dict[str, Ranking]
    aurc_minus_single_pass: tuple[float, float]  # an interval, for the model's own score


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
            model=self.model,
            cases=len(self.truth),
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
            calibration_error=expected_calibration_error(bins),
            reliability=bins,
            scores={
                name: Ranking(area_under_risk_coverage(*pair), error_auroc(*pair))
                for name, pair in self.rankings.items()
            },
            aurc_minus_single_pass=aurc_difference(self.rankings[self.model.score], self.rankings[SINGLE_PASS]),
        )

    def _triage(self, among: Flags) -> Triage:
        answered, wrong = self.assessment.answered[among], self.wrong[among]
        return Triage(Rate.of(answered), Rate.of(wrong[answered]), Rate.of(wrong & answered))

    def _confusion(self, among: Flags) -> list[list[int]]:
        counts = np.zeros((len(self.model.labels),) * 2, int)
        np.add.at(counts, (self.truth[among], self.predicted[among]), 1)
        rows: list[list[int]] = counts.tolist()
        return rows


def evaluate(predictor: Predictor, images: ImageSet, indices: Indices, caveat: str | None = None) -> Evaluation:
    truth = images.class_numbers(predictor.manifest.labels)
    plain, samples_right = [], []

    def parts() -> Iterator[Assessment]:
        for batch, part in assess_in_batches(predictor, images, indices, "Evaluating"):
            plain.append(predictor.without_dropout(images.pixels(batch)))
            samples_right.append(int((part.draws.argmax(2) == truth[batch, None]).sum()))
            yield part

    assessment = Assessment.join(parts())
    caveats = [caveat] if caveat else []
    if len(np.unique(images.units[indices])) < 0.95 * len(indices):
        caveats.append("Many images share a group or are duplicates, so the true ranges are wider than those shown.")
    if images.unreadable:
        caveats.append(f"{len(images.unreadable)} file(s) could not be read and are not counted.")
    return Evaluation(
        predictor.info, images, indices, truth[indices], assessment, np.concatenate(plain), sum(samples_right), caveats
    )
