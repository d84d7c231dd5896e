"""How a model does in each subgroup, such as by sex, age or scanner. Its promise is over all, and may fail in one."""

import re

import numpy as np

from demur.arrays import Indices
from demur.certify.advice import least_units
from demur.certify.outcome import Examination, examine_guarantee, excess_as_counted
from demur.certify.promises import Outcomes, has_large_groups
from demur.datasets import ImageSet
from demur.datasets.columns import WORD
from demur.datasets.splits import evidence_among
from demur.reports.bands import subgroups_of
from demur.reports.figures import Rate, Subgroup, SubgroupOutcome
from demur.schema import Guarantee, ModelInfo

ENDS_AN_ID = re.compile(r"id|no|nr|.*code|site|scanner|device|cent(re|er)|ward|source|version")  # its last word
FEW_UNITS = 30  # for a model with no promise to say how many it takes


def examine_subgroups(
    model: ModelInfo, images: ImageSet, indices: Indices, outcomes: Outcomes, *, may_be_kept: bool
) -> list[Subgroup]:
    """By each column that the images carry. `outcomes` has a row for each of `indices`."""
    entries = [images.entries[index] for index in indices]
    rows_of = {
        (column, name): rows
        for column in entries[0].attributes
        for name, rows in subgroups_of(
            [entry.attributes[column] for entry in entries], may_band=not _holds_ids(column)
        ).items()
    }
    guarantee = model.guarantee and _for_one_of(len(rows_of), model.guarantee)

    subgroups, has_groups = [], images.has_groups(indices)
    for (column, name), rows in rows_of.items():
        own = outcomes.among(rows)
        answered = own.answered(np.array([model.threshold]))[0]
        evidence = rows[evidence_among(images, indices[rows])]
        outcome, examination = _examine(outcomes.among(evidence), model, guarantee, has_groups=has_groups)
        subgroups.append(
            Subgroup(
                column=column,
                name=name,
                units=own.unit_count,
                coverage=Rate.by_unit(answered, own.units),
                error=Rate.by_unit(own.wrong[answered], own.units[answered]),
                outcome="inconclusive" if outcome == "kept" and not may_be_kept else outcome,
                broken=examination.promises if outcome == "broken" else [],
                obstacles=examination.obstacles if outcome == "inconclusive" else [],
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


def _examine(
    outcomes: Outcomes, model: ModelInfo, guarantee: Guarantee | None, *, has_groups: bool
) -> tuple[SubgroupOutcome, Examination]:
    examination = Examination("inconclusive")
    if guarantee is None:
        return "too few" if outcomes.unit_count < FEW_UNITS else "uncertified", examination
    every_image = has_groups and has_large_groups(outcomes)
    if len(outcomes):
        examination = examine_guarantee(outcomes, model.threshold, guarantee, model.labels, every_image=every_image)
    if examination.outcome == "broken":
        return "broken", examination
    if examination.outcome == "kept":
        excess = excess_as_counted(outcomes, model.threshold, guarantee, model.labels)
        return ("inconclusive", Examination("inconclusive", obstacles=excess)) if excess else ("kept", examination)
    answered = outcomes.answered(np.array([model.threshold]))[0]
    needed = least_units(guarantee.max_error, guarantee.confidence, every_image=every_image)
    return "too few" if len(np.unique(outcomes.units[answered])) < needed else "inconclusive", examination
