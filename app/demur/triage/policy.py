"""The one rule that decides who is answered, in serving and in calibration alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from demur.arrays import Flags, Floats
from demur.schema import Score
from demur.triage.cases import CaseRule
from demur.values import Value

DEFAULT_THRESHOLD = 0.005  # a standard deviation of 0.07 in the top class's probability


class FamiliarityLimits(Value):
    max_distance: float
    min_sharpness: float


class Policy(Value):
    """Each test asks for proof that all is well, so that a NaN abstains."""

    score: Score = "variance"
    threshold: float = Field(DEFAULT_THRESHOLD, ge=0)
    familiarity: FamiliarityLimits | None = None
    cases: CaseRule | None = Field(None, exclude_if=lambda rule: rule is None)

    def uncertain(self, scores: Floats) -> Flags:
        return ~(scores <= self.threshold)

    def unfamiliar(self, distance: Floats, sharpness: Floats) -> Flags:
        if self.familiarity is None:
            return np.zeros(len(distance), bool)
        return ~((distance <= self.familiarity.max_distance) & (sharpness >= self.familiarity.min_sharpness))


def uncertainty_scores(
    mean: Floats, variance: Floats, entropy: Floats, mutual_information: Floats
) -> dict[Score, NDArray[Any]]:
    """For each image, four ways to say how unsure the model is. Higher is less sure."""
    top = np.arange(len(mean)), mean.argmax(1)
    return {
        "variance": variance[top],
        "entropy": entropy,
        "mutual_information": mutual_information,
        "least_confidence": 1 - mean[top],
    }
