"""How a model does in each subgroup, such as by sex, age or scanner. Its promise is over all, and may fail in one."""

import re

import numpy as np

from demur.arrays import Indices
from demur.calibration.measuring import Marked
from demur.certify.advice import least_units
from demur.certify.outcome import Examination, all_together, examine_question, excess_as_counted
from demur.certify.promises import Outcomes, has_large_groups
from demur.datasets import ImageSet
from demur.datasets.columns import WORD
from demur.datasets.splits import evidence_among
from demur.predictor import Predictor
from demur.reports.bands import subgroups_of
from demur.reports.figures import Subgroup, SubgroupOutcome, Triage
from demur.schema import Guarantee
from demur.tasks.questions import Question

ENDS_AN_ID = re.compile(r"id|no|nr|.*code|site|scanner|device|cent(re|er)|ward|source|version")  # its last word
FEW_UNITS = 30  # for a model with no promise to say how many it takes


def examine_subgroups(
    predictor: Predictor, images: ImageSet, indices: Indices, marked: Marked, *, may_be_kept: bool
) -> list[Subgroup]:
    """By each column that the images carry. `marked` has a row for each of `indices`."""
    entries = [images.entries[index] for index in indices]
    rows_of = {
        (column, name): rows
        for column in entries[0].attributes
        for name, rows in subgroups_of(
            [entry.attributes[column] for entry in entries], may_band=not _holds_ids(column)
        ).items()
    }
    guarantee, policy = predictor.info_for(images.frame).guarantee, predictor.manifest.policy
    questions = predictor.task.questions(_for_one_of(len(rows_of), guarantee)) if guarantee else []

    subgroups, has_groups = [], images.has_groups(indices)
    for (column, name), rows in rows_of.items():
        triage, evidence = Triage.of(*marked.each_answer(rows)), rows[evidence_among(images, indices[rows])]
        tests = [
            (question, marked.outcomes(question.number, policy.score, evidence), policy.threshold_of(question.number))
            for question in questions
        ]
        outcome: SubgroupOutcome
        least_needed = None
        if tests:
            outcome, examination = _examine(tests, has_groups=has_groups)
            if outcome == "too few":
                every_image = has_groups and any(has_large_groups(outcomes) for _, outcomes, _ in tests)
                least_needed = _answers_needed(questions[0], every_image=every_image)
        else:
            outcome = "too few" if len(np.unique(marked.units[evidence])) < FEW_UNITS else "uncertified"
            examination = Examination("uncertified")
        subgroups.append(
            Subgroup(
                column=column,
                name=name,
                units=len(np.unique(marked.units[rows])),
                coverage=triage.coverage,
                error=triage.error,
                outcome="inconclusive" if outcome == "kept" and not may_be_kept else outcome,
                broken=examination.promises if outcome == "broken" else [],
                obstacles=examination.obstacles if outcome == "inconclusive" else [],
                least_needed=least_needed,
            )
        )
    return subgroups


def _holds_ids(column: str) -> bool:
    words = [word.lower() for word in WORD.findall(column) if word.lower() != "number"]
    is_a_measure = not {"in", "on", "at", "to", "from", "per"}.isdisjoint(words)  # such as days in ward
    return bool(words and ENDS_AN_ID.fullmatch(words[-1]) and not is_a_measure)


def _for_one_of(subgroups: int, guarantee: Guarantee) -> Guarantee:
    """Bonferroni's correction: among many subgroups, some would look bad by chance. A call on cases has no part."""
    confidence = 1 - (1 - guarantee.confidence) / max(1, subgroups)
    return guarantee.model_copy(update={"confidence": confidence, "max_missed_cases": None, "max_false_cases": None})


def _answers_needed(question: Question, *, every_image: bool) -> int:
    return least_units(question.guarantee.max_error, question.guarantee.confidence, every_image=every_image)


def _examine(tests: list[tuple[Question, Outcomes, float]], *, has_groups: bool) -> tuple[SubgroupOutcome, Examination]:
    """Each question comes with its outcomes and its threshold."""
    examinations, has_enough = [], []
    for question, outcomes, threshold in tests:
        every_image = has_groups and has_large_groups(outcomes)
        examination = Examination("inconclusive")
        if len(outcomes):
            examination = examine_question(outcomes, threshold, question, every_image=every_image, among=len(tests))
        needed = _answers_needed(question, every_image=every_image)
        answered = outcomes.among(outcomes.answered(np.array([threshold]))[0])
        has_enough.append(examination.outcome != "inconclusive" or answered.unit_count >= needed)
        if examination.outcome == "kept" and (excess := excess_as_counted(outcomes, threshold, question)):
            examination = Examination("inconclusive", obstacles=excess)
        examinations.append(examination)
    whole = all_together(examinations)
    return whole.outcome if any(has_enough) else "too few", whole
