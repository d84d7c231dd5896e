"""Fix all of a policy but its thresholds, on the tuning images: familiarity, the score and any operating points."""

from dataclasses import asdict, replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Indices
from demur.bundle import Bundle
from demur.calibration.measuring import Marked, mark_all
from demur.calibration.request import Request
from demur.certify.promises import Outcomes, Target
from demur.certify.ranking import area_under_risk_coverage
from demur.certify.thresholds import forecast_coverage
from demur.datasets import ImageSet
from demur.datasets.splits import CalibrationSplit
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.schema import Score
from demur.tasks import Task
from demur.triage.familiarity import learn_familiarity
from demur.triage.policy import FindingRule, Policy

CLEARLY_MORE = 0.02  # of the images. An operating point must answer so many more than a more usual one.


def tune(
    bundle: Bundle, images: ImageSet, split: CalibrationSplit, request: Request, targets: dict[int, Target]
) -> tuple[Bundle, Marked]:
    """That model, and what it does on the tuning images. `targets` are by question."""
    task, indices = bundle.manifest.as_task(), split.tuning
    bundle = bundle.with_manifest(policy=Policy())
    predictor = Predictor(bundle, features=True, trust_code=request.trust_code, options=request.options)
    marked = mark_all(predictor, images, indices, "Tuning", request.guarantee.min_dice)
    found, units = marked.found, marked.units

    known, limits, held_out_distance = learn_familiarity(found.features, found.sharpness, units, request.false_alarms)
    if request.allow_variation:
        features = np.concatenate([found.features, _features_when_changed(predictor, images, indices)])
        known, limits, distances = learn_familiarity(features, found.sharpness, np.tile(units, 2), request.false_alarms)
        held_out_distance = distances[: len(indices)]
    # Each image is judged by a fit that left it out, as a new one would be.
    unfamiliar = Policy(familiarity=limits).unfamiliar(held_out_distance, found.sharpness)
    marked = replace(marked, found=replace(found, unfamiliar=unfamiliar))

    scores = (request.score,) if request.score else task.usual_scores
    if task.findings:
        growth = len(np.unique(images.units[split.certifying])) / len(np.unique(units))
        score, points = choose_operating_points(task, marked, scores, targets, growth)
        marked = replace(marked, found=task.at_operating_points(marked.found, points))
    else:
        score, points = min(scores, key=lambda name: _ranking_loss(marked.outcomes(0, name))), []
    rules = tuple(FindingRule(operating_point=point, threshold=0) for point in points)
    policy = Policy(score=score, familiarity=limits, findings=rules)
    return bundle.with_arrays("familiarity", asdict(known)).with_manifest(policy=policy), marked


def choose_operating_points(
    task: Task, marked: Marked, scores: tuple[Score, ...], targets: dict[int, Target], growth: float
) -> tuple[Score, list[float]]:
    """The score, and each question's point, that should answer most. There are `growth` times as many to certify."""
    at_each_point = [
        replace(marked, found=task.at_operating_points(marked.found, [point])) for point in task.operating_points
    ]

    def best_for(question: int, score: Score) -> tuple[float, float]:
        """The share that it should answer, and the point."""
        # No other score knows the point, so it would answer right beside one as if it were sure.
        candidates = at_each_point if score == "least_confidence" else at_each_point[:1]
        shares = [forecast_coverage(each.outcomes(question, score), growth, targets[question]) for each in candidates]
        place = next(place for place, share in enumerate(shares) if share >= max(shares) - CLEARLY_MORE)
        return shares[place], task.operating_points[place]

    by_score = {score: [best_for(question, score) for question in sorted(targets)] for score in scores}

    def merit(score: Score) -> tuple[float, float]:
        """Where none should pass, the one that ranks best."""
        ranking_loss = sum(_ranking_loss(marked.outcomes(question, score)) for question in targets)
        return sum(share for share, _ in by_score[score]), -ranking_loss

    score = max(scores, key=merit)
    return score, [point for _, point in by_score[score]]


def _features_when_changed(predictor: Predictor, images: ImageSet, indices: Indices) -> NDArray[Any]:
    """Each image under one of the standard changes."""
    pairs = zip(indices, cycle(changed_versions(images.preprocessing).values()))
    pixels = (images.read(images.entries[index].source, changed) for index, changed in pairs)
    return np.concatenate([predictor.assess([each]).features for each in pixels])


def _ranking_loss(outcomes: Outcomes) -> float:
    familiar = outcomes.among(outcomes.familiar)
    return area_under_risk_coverage(familiar.scores, familiar.wrong) if len(familiar) else 0
