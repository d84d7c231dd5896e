"""What a set of labelled images can show about a model's guarantee."""

from dataclasses import replace

import numpy as np

from demur.calibration.measuring import outcomes_of
from demur.datasets import ImageSet
from demur.datasets.identity import Indices
from demur.schema import ModelInfo
from demur.triage.assessment import Assessment
from demur.triage.outcome import Finding, examine_guarantee
from demur.triage.promises import has_large_groups
from demur.wording import promised


def standing(model: ModelInfo, images: ImageSet, indices: Indices, found: Assessment, *, seen_before: bool) -> Finding:
    guarantee = model.guarantee
    if guarantee is None:
        return Finding("uncertified")
    is_fair = np.array([images.cases[i].random_sample and not images.cases[i].group_missing for i in indices])
    if not is_fair.any():
        obstacle = "Each image either has a blank group id or is outside the random sample."
        return Finding("inconclusive", promised(guarantee), obstacles=[obstacle])

    rows = np.flatnonzero(is_fair)
    rows = rows[np.argsort(images.fingerprints[indices[rows]])]  # one image may have to stand for its patient
    truth = images.class_numbers(model.labels)[indices]
    cases = outcomes_of(found, model.score, truth, images.units[indices]).among(rows)
    has_groups = images.has_groups(indices)
    every_image = has_groups and has_large_groups(cases)
    finding = examine_guarantee(cases, model.threshold, guarantee, model.labels, every_image=every_image)

    if guarantee.per_group and not has_groups:
        obstacle = "The promise is by patient, and these images name no patients. Give a table with a group column."
        return Finding("inconclusive", promised(guarantee), obstacles=[obstacle])
    obstacles = []
    if seen_before:
        obstacles.append("The model has already been trained, tuned or certified on these images.")
    if images.too_many_unreadable(len(indices), ignoring=("train", "val", "calibration")):
        obstacles.append("Too many files could not be read for the rest to be a fair sample.")
    if finding.outcome == "broken" or not obstacles:
        return finding
    return replace(finding, outcome="inconclusive", more_needed=None, obstacles=obstacles + finding.obstacles)
