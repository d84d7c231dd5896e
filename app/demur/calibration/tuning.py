"""Fix all of the policy but its threshold, on cases that will not certify."""

from dataclasses import asdict, replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.bundle import Bundle
from demur.calibration.measuring import assess_all, outcomes_of
from demur.calibration.request import Request
from demur.datasets import ImageSet
from demur.datasets.identity import Indices
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.schema import SCORES
from demur.triage.familiarity import learn_familiarity
from demur.triage.policy import Policy
from demur.triage.promises import Outcomes
from demur.triage.ranking import area_under_risk_coverage


def tune(bundle: Bundle, images: ImageSet, indices: Indices, request: Request) -> tuple[Bundle, Outcomes]:
    """The model with its familiarity check and its score, and what it does on the tuning cases."""
    bundle = bundle.with_manifest(policy=Policy())
    predictor = Predictor(bundle, features=True, trust_code=request.trust_code, options=request.options)
    found = assess_all(predictor, images, indices, "Tuning")
    truth, units = images.class_numbers(bundle.manifest.labels)[indices], images.units[indices]

    known, limits, held_out_distance = learn_familiarity(found.features, found.sharpness, units, request.false_alarms)
    if request.allow_variation:
        features = np.concatenate([found.features, _features_when_changed(predictor, images, indices)])
        known, limits, distances = learn_familiarity(features, found.sharpness, np.tile(units, 2), request.false_alarms)
        held_out_distance = distances[: len(indices)]
    found = replace(found, unfamiliar=Policy(familiarity=limits).unfamiliar(held_out_distance, found.sharpness))

    by_score = {score: outcomes_of(found, score, truth, units) for score in SCORES}
    score = request.score or min(SCORES, key=lambda name: _ranking_loss(by_score[name]))
    policy = Policy(score=score, familiarity=limits)
    return bundle.with_arrays("familiarity", asdict(known)).with_manifest(policy=policy), by_score[score]


def _features_when_changed(predictor: Predictor, images: ImageSet, indices: Indices) -> NDArray[Any]:
    """Each image under one of the standard changes."""
    pairs = zip(indices, cycle(changed_versions(images.preprocessing).values()))
    pixels = (images.read(images.cases[index].source, changed) for index, changed in pairs)
    return np.concatenate([predictor.assess([each]).features for each in pixels])


def _ranking_loss(outcomes: Outcomes) -> float:
    familiar = outcomes.among(outcomes.familiar)
    return area_under_risk_coverage(familiar.scores, familiar.wrong)
