"""What a model did on labelled images. As it stands it is for a classifier, and each other task has a subclass."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.bundle.manifest import Parent
from demur.calibration.measuring import Marked
from demur.certify.outcome import Examination
from demur.certify.ranking import area_under_risk_coverage, error_auroc
from demur.datasets import ImageSet
from demur.images.display import as_png
from demur.predictor import Predictor
from demur.reports.by_case import CaseEvaluation
from demur.reports.comparison import Comparison
from demur.reports.figures import (
    Accuracy,
    Bin,
    Figures,
    MixUp,
    Ranking,
    Rate,
    Subgroup,
    Triage,
    UnderChange,
    aurc_difference,
    expected_calibration_error,
    reliability,
)
from demur.reports.sufficiency import Sufficiency
from demur.schema import ModelInfo
from demur.tasks import Task, task_for
from demur.tasks.questions import UNKNOWN, is_wrong
from demur.triage.assessment import Assessment
from demur.values import digest

SINGLE_PASS = "single_pass"
MAX_CLASSES_IN_MATRIX = 2000
MAX_LABELS_IN_COLUMNS = 20
THUMBNAIL_SIDE = 128

Row = dict[str, Any]


class Columns(NamedTuple):
    """An image's cells in predictions.csv that are its task's own."""

    before_the_scores: Row
    last: Row


@dataclass(frozen=True)
class Evaluation:
    model: ModelInfo
    images: ImageSet
    indices: Indices
    truth: Indices  # [images], or [images, findings]
    assessment: Assessment
    plain: Floats  # [images, labels], with dropout off
    samples_right: int
    caveats: list[str]
    finding: Examination = field(default_factory=lambda: Examination("uncertified"))  # as released
    left_out: dict[str, Indices] = field(default_factory=dict)
    changes: dict[str, UnderChange] = field(default_factory=dict)
    by_case: CaseEvaluation | None = None
    subgroups: list[Subgroup] = field(default_factory=list)
    comparison: Comparison | None = None
    parent: Parent | None = None

    @cached_property
    def task(self) -> Task:
        return task_for(self.model.task, self.model.labels)

    @cached_property
    def units(self) -> Indices:
        """For each image. Those of one patient are not independent, so every range takes them together."""
        return np.asarray(self.images.units[self.indices])

    @cached_property
    def sufficiency(self) -> Sufficiency:
        return Sufficiency.of(self.model.guarantee, self.task, self.images, self.indices)

    @cached_property
    def predicted(self) -> Indices:
        return self.assessment.said.reshape(self.truth.shape)

    @cached_property
    def wrong(self) -> Flags:
        return is_wrong(self.predicted, self.truth)

    @cached_property
    def has_a_mistake(self) -> Flags:
        """For each image, whether it got a wrong answer on which the model did not abstain."""
        return np.asarray((self._by_question(self.wrong) & self.assessment.questions_answered).any(1))

    def of_each_answer(self, values: np.ndarray) -> np.ndarray:
        """From [images] or [images, questions], one value for each answer whose truth is known."""
        known = self._by_question(self.truth) != UNKNOWN
        return np.asarray(np.broadcast_to(self._by_question(values), known.shape)[known])

    @cached_property
    def rankings(self) -> dict[str, tuple[Floats, Flags]]:
        """Each score with the mistakes it should find. The plain pass makes mistakes of its own."""
        sampled = {str(name): (scores, self.wrong) for name, scores in self.assessment.question_scores.items()}
        pairs = sampled | {SINGLE_PASS: self.of_a_single_pass()}
        return {
            name: (self.of_each_answer(scores), self.of_each_answer(wrong)) for name, (scores, wrong) in pairs.items()
        }

    @cached_property
    def figures(self) -> Figures:
        found, bins = self.assessment, self.reliability_bins()
        answered, wrong = self.of_each_answer(found.questions_answered), self.of_each_answer(self.wrong)
        owners = self.of_each_answer(self.units)
        shared: dict[str, Any] = {"classes": {}, "confusion": [], "confusion_answered": [], "mix_ups": []}
        return Figures(
            outcome="broken" if any(each.broken for each in self.subgroups) else self.finding.outcome,
            more_needed=self.finding.more_needed,
            independent_cases=len(np.unique(self.units)),
            unit="patient" if self.images.has_groups(self.indices) else "image",
            model=self.model,
            cases=len(self.truth),
            left_out={part: len(indices) for part, indices in self.left_out.items()},
            unreadable=len(self.images.unreadable),
            caveats=self.caveats,
            accuracy=Accuracy(
                dropout_off=Rate.by_unit(~self.rankings[SINGLE_PASS][1], owners),
                per_sample=None if self.task.draws_pixels else self.samples_right / (len(wrong) * self.model.samples),
                monte_carlo_mean=Rate.by_unit(~wrong, owners),
            ),
            overall=Triage.of(answered, wrong, owners),
            abstained={
                "uncertain": Rate.by_unit(found.uncertain, self.units),
                "unfamiliar": Rate.by_unit(found.unfamiliar, self.units),
            },
            calibration_error=expected_calibration_error(bins),
            reliability=bins,
            scores={
                name: Ranking(area_under_risk_coverage(*pair), error_auroc(*pair))
                for name, pair in self.rankings.items()
            },
            aurc_minus_single_pass=aurc_difference(self.rankings[self.model.score], self.rankings[SINGLE_PASS], owners),
            changes=self.changes,
            by_case=self.by_case.figures if self.by_case else None,
            subgroups=self.subgroups,
            comparison=self.comparison.figures if self.comparison else None,
            data_hash=self._data_hash(),
            images_answered=Rate.by_unit(found.answered, self.units),
            least_needed=self.sufficiency.least if self.model.guarantee else None,
            **shared | self.own_figures(),
        )

    # The other tasks override what follows.

    @staticmethod
    def count_right_samples(found: Assessment, truth: Indices) -> int:
        return int((found.draws.argmax(2) == truth).sum())

    def of_a_single_pass(self) -> tuple[Floats, Flags]:
        """Its score, and its mistakes."""
        return 1 - self.plain.max(1), is_wrong(self.plain.argmax(1), self.truth)

    def reliability_bins(self) -> list[Bin]:
        return reliability(self.assessment.mean.max(1), ~self.wrong, self.units)

    def own_figures(self) -> dict[str, Any]:
        answered, wrong, units = self.assessment.answered, self.wrong, self.units
        of_class = {label: self.truth == number for number, label in enumerate(self.model.labels)}
        return {
            "classes": {label: Triage.of(answered[its], wrong[its], units[its]) for label, its in of_class.items()},
            "confusion": self._confusion(np.ones_like(answered)),
            "confusion_answered": self._confusion(answered),
            "mix_ups": self._mix_ups(),
        }

    def answer_in_words(self, row: int) -> Row:
        said, truth = self.assessment.said[row], self._by_question(self.truth)[row]
        return {"true_label": self.task.numbers_in_words(truth), "label": self.task.numbers_in_words(said)}

    def own_columns(self, row: int) -> Columns:
        return Columns({"probability": float(self.assessment.mean[row, self.predicted[row]])}, self.moments_of(row))

    def remark(self, row: int) -> str:
        """Under its picture."""
        result = self.right_or_wrong(row)
        return result if self.assessment.answered[row] else f"{result}, sent to a person"

    def right_or_wrong(self, row: int) -> str:
        return f"labelled {self.answer_in_words(row)['true_label']}" if self.wrong[row] else "right"

    def thumbnail(self, row: int) -> bytes:
        """What the network saw."""
        return as_png(self.images.pixels([self.indices[row]])[0], THUMBNAIL_SIDE)

    def moments_of(self, row: int) -> Row:
        found, labels = self.assessment, self.model.labels
        return {
            f"{moment}_{label}": float(values[row, number])
            for number, label in enumerate(labels if len(labels) <= MAX_LABELS_IN_COLUMNS else [])
            for moment, values in (("mean", found.mean), ("variance", found.variance))
        }

    def _by_question(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.truth), -1)

    def _data_hash(self) -> str:
        pictures, labels = self.images.fingerprints[self.indices].tolist(), self.images.labels[self.indices].tolist()
        return digest(sorted(zip(pictures, labels, strict=True)))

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


@dataclass(frozen=True, kw_only=True)
class MarkedEvaluation(Evaluation):
    """For a task whose plain pass says more than its probabilities show."""

    predictor: Predictor
    marked: Marked
    marked_plainly: Marked

    def of_a_single_pass(self) -> tuple[Floats, Flags]:
        return self.marked_plainly.found.question_scores["least_confidence"], self.marked_plainly.wrong
