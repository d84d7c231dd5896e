"""Run a model over labelled images, and measure it: as they are, and under each standard change."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.bundle.manifest import Parent
from demur.calibration.cases import why_there_are_no_cases
from demur.calibration.measuring import assess_in_batches, in_batches, outcomes_of, with_gaps
from demur.certify.cases import evidence_on_cases
from demur.certify.outcome import Examination, examine_guarantee, excess_as_counted
from demur.certify.promises import Outcomes, has_large_groups
from demur.certify.ranking import area_under_risk_coverage, error_auroc
from demur.datasets import ImageSet
from demur.datasets.record import Record, Role, roles_of
from demur.datasets.splits import evidence_among, in_hash_order
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.progress import track
from demur.reports.by_case import CaseEvaluation, evaluate_cases
from demur.reports.comparison import Comparison, compare
from demur.reports.figures import (
    Accuracy,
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
from demur.reports.subgroups import examine_subgroups
from demur.schema import ModelInfo
from demur.triage.assessment import Assessment
from demur.values import digest
from demur.wording import all_promised, counted

SINGLE_PASS = "single_pass"
MAX_CLASSES_IN_MATRIX = 2000

UNCHANGED = "None"


@dataclass(frozen=True)
class Evaluation:
    model: ModelInfo
    images: ImageSet
    indices: Indices
    truth: Indices
    assessment: Assessment
    plain: Floats  # [images, classes], with dropout off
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
            outcome="broken" if any(each.broken for each in self.subgroups) else self.finding.outcome,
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
            by_case=self.by_case.figures if self.by_case else None,
            subgroups=self.subgroups,
            comparison=self.comparison.figures if self.comparison else None,
            data_hash=self._data_hash(),
        )

    def _data_hash(self) -> str:
        pictures, labels = self.images.fingerprints[self.indices].tolist(), self.images.labels[self.indices].tolist()
        return digest(sorted(zip(pictures, labels, strict=True)))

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
    against: Predictor | None = None,
) -> Evaluation:
    """`changed_images` is how many of the images also go through each standard change.

    The comparison with `against` keeps to the images that it has not used, unless `predictor` has used some too.
    """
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
    by_case = None
    if predictor.case_rule and model.guarantee and not why_there_are_no_cases(images, indices):
        by_case = evaluate_cases(predictor, model.guarantee, images, indices, assessment)
    outcomes = outcomes_of(assessment, model.score, truth[indices], images.units[indices])
    finding = _examine(predictor, model, images, indices, outcomes, by_case, seen_before=seen_before)
    comparison = compare(model, assessment, images, indices, against, only_unseen=not seen_before) if against else None
    is_fair = finding.outcome == "kept" or not (
        finding.obstacles or seen_before or images.sample_gaps or images.unreadable
    )
    return Evaluation(
        model=model,
        images=images,
        indices=indices,
        truth=truth[indices],
        assessment=assessment,
        plain=np.concatenate(plain),
        samples_right=sum(samples_right),
        caveats=[*filter(None, [caveat]), *_caveats(predictor, model, images, indices, seen_before=seen_before)],
        finding=finding,
        left_out=left_out or {},
        changes=_under_changes(predictor, images, indices, changed_images) if changed_images else {},
        by_case=by_case,
        subgroups=examine_subgroups(model, images, indices, outcomes, may_be_kept=is_fair),
        comparison=comparison,
        parent=predictor.manifest.parent,
    )


def _caveats(
    predictor: Predictor, model: ModelInfo, images: ImageSet, indices: Indices, *, seen_before: bool
) -> Iterator[str]:
    if seen_before:
        yield "The model has used these images before, so the figures may flatter it."
    if len(np.unique(images.units[indices])) < 0.95 * len(indices):
        yield "Many images share a patient or are copies. The outcome allows for that, but ranges by image do not."
    if picked := sum(not images.entries[index].random_sample for index in indices):
        yield f"The figures include {counted(picked, 'image')} outside the random sample. The outcome does not."
    yield from images.caveats()
    if images.unreadable:
        yield f"{counted(len(images.unreadable), 'file')} could not be read."
    if predictor.manifest.provenance and model.guarantee:
        yield from (f"On its certificate: {note}" for note in predictor.manifest.provenance.caveats)


def _examine(
    predictor: Predictor,
    model: ModelInfo,
    images: ImageSet,
    indices: Indices,
    everything: Outcomes,
    by_case: CaseEvaluation | None,
    *,
    seen_before: bool,
) -> Examination:
    """What these images can show about the model's guarantee."""
    guarantee = model.guarantee
    if guarantee is None:
        return Examination("uncertified")
    entries = [images.entries[index] for index in indices]
    rows = evidence_among(images, indices)
    has_groups = images.has_groups(indices)
    if not len(rows):
        obstacle = "Each image either has a blank group id or is outside the random sample."
        return Examination("inconclusive", all_promised(guarantee), obstacles=[obstacle])
    if guarantee.per_group and not has_groups:
        obstacle = "The guarantee is by patient, and these images name no patients. Give a table with a group column."
        return Examination("inconclusive", all_promised(guarantee), obstacles=[obstacle])

    outcomes = everything.among(rows)
    every_image = has_groups and has_large_groups(outcomes)
    on_cases = evidence_on_cases(guarantee, by_case.counts) if by_case else []

    def examine(outcomes: Outcomes) -> Examination:
        return examine_guarantee(
            outcomes, model.threshold, guarantee, model.labels, every_image=every_image, on_cases=on_cases
        )

    examination = examine(outcomes)

    # These flatter the model, so they bar only the outcome "kept".
    obstacles = []
    if seen_before:
        obstacles.append("The model has already been trained, tuned or certified on these images.")
    if images.too_many_unreadable(len(indices), ignoring=("train", "val", "calibration")):
        obstacles.append("Too many files could not be read for the rest to be a fair sample.")
    if examination.outcome == "kept":
        drawn = everything.among(np.array([entry.random_sample for entry in entries]))
        obstacles += excess_as_counted(drawn, model.threshold, guarantee, model.labels)
        if images.sample_gaps and examine(with_gaps(outcomes, predictor, images, guarantee)).outcome != "kept":
            obstacles.append("Too many of its answers in the random sample got no label, and they may all be wrong.")
    if examination.outcome == "broken" or not obstacles:
        return examination
    return replace(examination, outcome="inconclusive", more_needed=None, obstacles=obstacles + examination.obstacles)


def _under_changes(predictor: Predictor, images: ImageSet, indices: Indices, most: int) -> dict[str, UnderChange]:
    """Where the model breaks: its answers under each standard change to the same images."""
    chosen, plain = in_hash_order(images, indices)[:most], images.preprocessing
    truth = images.class_numbers(predictor.manifest.labels)[chosen]
    ways = {UNCHANGED: plain} | changed_versions(plain)

    table = {}
    for name, preprocessing in track(ways.items(), "Changing the images"):
        found = Assessment.join(
            predictor.assess([images.read(images.entries[index].source, preprocessing) for index in batch])
            for batch in in_batches(chosen, predictor)
        )
        wrong = found.mean.argmax(1) != truth
        table[name] = UnderChange(Rate.of(found.answered), Rate.of(wrong[found.answered]))
    return table
