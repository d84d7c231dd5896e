"""Run a model over labelled images, and measure it: as they are, and under each standard change."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from demur.arrays import Indices
from demur.calibration.cases import why_there_are_no_cases
from demur.calibration.measuring import Marked, assess_gaps, assess_in_batches, in_batches, with_gaps
from demur.certify.cases import evidence_on_cases
from demur.certify.outcome import Examination, all_together, examine_question, excess_as_counted
from demur.certify.promises import has_large_groups
from demur.datasets import ImageSet
from demur.datasets.record import Record, Role, roles_of
from demur.datasets.splits import evidence_among, in_hash_order
from demur.errors import DataError
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.progress import track
from demur.reports.by_case import CaseEvaluation, evaluate_cases
from demur.reports.comparison import compare
from demur.reports.evaluation import Evaluation, MarkedEvaluation
from demur.reports.figures import Triage, UnderChange
from demur.reports.findings import FindingsEvaluation
from demur.reports.masks import MaskEvaluation
from demur.reports.subgroups import examine_subgroups
from demur.schema import ModelInfo, TaskName
from demur.tasks.questions import Question
from demur.triage.assessment import Assessment
from demur.wording import counted, percent

UNCHANGED = "None"
EVALUATIONS: dict[TaskName, type[Evaluation]] = {
    "class": Evaluation,
    "findings": FindingsEvaluation,
    "mask": MaskEvaluation,
}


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
    model, task, min_dice = predictor.info_for(images.frame), predictor.task, predictor.manifest.min_dice
    kind = EVALUATIONS[task.name]
    sampled, plain, samples_right = [], [], 0
    for batch, found in assess_in_batches(predictor, images, indices, "Evaluating"):
        entries, found_plainly = images.at(batch), predictor.assess_without_dropout(images.pixels(batch))
        truth = task.truth(entries, found, min_dice)
        samples_right += kind.count_right_samples(found, truth.answers)
        sampled.append((found.lightened(), truth))
        plain.append((found_plainly.lightened(), task.truth(entries, found_plainly, min_dice)))
    marked, marked_plainly = (Marked.join(batches, images.units[indices]) for batches in (sampled, plain))
    if not marked.known.any():
        raise DataError("Every finding of these images is unknown, so there is nothing to measure.")

    seen_before = bool((roles_of(images, Record(predictor.spent))[indices] < Role.TEST).any())
    by_case = None
    if predictor.case_rule and model.guarantee and not why_there_are_no_cases(images, indices):
        by_case = evaluate_cases(predictor, model.guarantee, images, indices, marked.found)
    finding = _examine(predictor, images, indices, marked, by_case, seen_before=seen_before)
    comparison = compare(predictor, marked, images, indices, against, only_unseen=not seen_before) if against else None
    is_fair = finding.outcome == "kept" or not (
        finding.obstacles or seen_before or images.sample_gaps or images.unreadable
    )
    own_fields: dict[str, Any] = {}
    if issubclass(kind, MarkedEvaluation):
        own_fields = {"predictor": predictor, "marked": marked, "marked_plainly": marked_plainly}
    return kind(
        model=model,
        images=images,
        indices=indices,
        truth=marked.truth[:, 0] if marked.truth.shape[1] == 1 else marked.truth,
        assessment=marked.found,
        plain=marked_plainly.found.mean,
        samples_right=samples_right,
        caveats=[*filter(None, [caveat]), *_caveats(predictor, model, images, indices, seen_before=seen_before)],
        finding=finding,
        left_out=left_out or {},
        changes=_under_changes(predictor, images, indices, changed_images) if changed_images else {},
        by_case=by_case,
        subgroups=examine_subgroups(predictor, images, indices, marked, may_be_kept=is_fair),
        comparison=comparison,
        parent=predictor.manifest.parent,
        **own_fields,
    )


def _caveats(
    predictor: Predictor, model: ModelInfo, images: ImageSet, indices: Indices, *, seen_before: bool
) -> Iterator[str]:
    if seen_before:
        yield "The model has used these images before, so the figures may flatter it."
    if len(np.unique(images.units[indices])) < 0.95 * len(indices):
        yield "Some images share a patient or are copies. The result and the ranges allow for that."
    if picked := sum(not images.entries[index].random_sample for index in indices):
        yield f"The figures include {counted(picked, 'image')} outside the random sample. The result does not."
    findings = len(predictor.task.findings)
    if unknown := sum(findings - len(entry.findings or ()) for entry in images.at(indices)):
        yield (
            f"{percent(unknown / (findings * len(indices)))} of the findings here are unknown, and the figures leave "
            "them out. If those are the hard ones, the rest flatter the model."
        )
    yield from images.caveats()
    if images.unreadable:
        yield f"{counted(len(images.unreadable), 'file')} could not be read."
    if predictor.manifest.provenance and model.guarantee:
        yield from (f"On its certificate: {note}" for note in predictor.manifest.provenance.caveats)


def _examine(
    predictor: Predictor,
    images: ImageSet,
    indices: Indices,
    marked: Marked,
    by_case: CaseEvaluation | None,
    *,
    seen_before: bool,
) -> Examination:
    """What these images can show about the model's guarantee."""
    guarantee, policy = predictor.info_for(images.frame).guarantee, predictor.manifest.policy
    if guarantee is None:
        return Examination("uncertified")
    rows, has_groups = evidence_among(images, indices), images.has_groups(indices)
    if not len(rows):
        obstacle = "Each image either has a blank group id or is outside the random sample."
        return Examination("inconclusive", predictor.task.promised(guarantee), obstacles=[obstacle])
    if guarantee.per_group and not has_groups:
        obstacle = "The guarantee is by patient, and these images name no patients. Give a table with a group column."
        return Examination("inconclusive", predictor.task.promised(guarantee), obstacles=[obstacle])

    questions = predictor.task.questions(guarantee)
    on_cases = evidence_on_cases(guarantee, by_case.counts) if by_case else []

    def examine(question: Question, marked: Marked, gaps: list[Assessment | None]) -> Examination:
        outcomes = marked.outcomes(question.number, policy.score, rows)
        every_image = has_groups and has_large_groups(outcomes)
        if gaps:
            outcomes = with_gaps(outcomes, gaps, question, policy.score)
        threshold = policy.threshold_of(question.number)
        return examine_question(
            outcomes, threshold, question, every_image=every_image, on_cases=on_cases, among=len(questions)
        )

    examination = all_together([examine(question, marked, []) for question in questions])
    if examination.outcome == "kept":
        examination = replace(examination, promises=predictor.task.promised(guarantee))

    # These flatter the model, so they bar only the outcome "kept".
    obstacles = []
    if seen_before:
        obstacles.append("The model has already been trained, tuned or certified on these images.")
    if images.too_many_unreadable(len(indices), ignoring=("train", "val", "calibration")):
        obstacles.append("Too many files could not be read for the rest to be a fair sample.")
    if examination.outcome == "kept":
        drawn = np.flatnonzero([entry.random_sample for entry in images.at(indices)])
        for question in questions:
            outcomes = marked.outcomes(question.number, policy.score, drawn)
            obstacles += excess_as_counted(outcomes, policy.threshold_of(question.number), question)
        gaps, at_worst = assess_gaps(predictor, images), marked.at_worst(images.at(indices))
        if any(examine(question, at_worst, gaps).outcome != "kept" for question in questions):
            obstacles.append("Too many of its answers in the random sample got no label, and they may all be wrong.")
    if examination.outcome == "broken" or not obstacles:
        return examination
    return replace(examination, outcome="inconclusive", more_needed=None, obstacles=obstacles + examination.obstacles)


def _under_changes(predictor: Predictor, images: ImageSet, indices: Indices, most: int) -> dict[str, UnderChange]:
    """Where the model breaks: its answers under each standard change to the same images."""
    chosen, plain = in_hash_order(images, indices)[:most], images.preprocessing
    table = {}
    for name, preprocessing in track(({UNCHANGED: plain} | changed_versions(plain)).items(), "Changing the images"):
        batches = []
        for entries in map(images.at, in_batches(chosen, predictor)):
            found = predictor.assess([images.read(entry.source, preprocessing) for entry in entries])
            batches.append((found.lightened(), predictor.task.truth(entries, found, predictor.manifest.min_dice)))
        triage = Triage.of(*Marked.join(batches, units=images.units[chosen]).each_answer())
        table[name] = UnderChange(triage.coverage, triage.error)
    return table
