"""The one rule that decides who is answered, in serving and in calibration alike."""

from typing import Any

import numpy as np
from pydantic import Field

from demur.arrays import Flags, Floats
from demur.schema import Score
from demur.triage.cases import CaseRule
from demur.values import Value

DEFAULT_THRESHOLD = 0.005  # a standard deviation of 0.07 in the top class's probability


class FamiliarityLimits(Value):
    max_distance: float
    min_sharpness: float


class FindingRule(Value):
    operating_point: float = Field(0.5, gt=0, lt=1)  # the probability from which it is present
    threshold: float = Field(ge=0)
    why_uncertified: str | None = None  # then it always abstains


class Policy(Value):
    """Each test asks for proof that all is well, so that a NaN abstains."""

    score: Score = "variance"
    threshold: float = Field(DEFAULT_THRESHOLD, ge=0)
    familiarity: FamiliarityLimits | None = None
    cases: CaseRule | None = Field(None, exclude_if=lambda rule: rule is None)
    findings: tuple[FindingRule, ...] = Field((), exclude_if=lambda rules: not rules)  # once they are calibrated

    def uncertain(self, scores: Floats) -> Flags:
        """For [images, questions]. Each finding has a threshold of its own."""
        return ~(scores <= ([rule.threshold for rule in self.findings] or self.threshold))

    def threshold_of(self, question: int) -> float:
        return self.findings[question].threshold if self.findings else self.threshold

    def with_threshold(self, threshold: float) -> dict[str, Any]:
        """Its fields, with that threshold for every question."""
        rules = [dict(rule) | {"threshold": threshold} for rule in self.findings]
        return dict(self) | {"threshold": threshold, "findings": rules}

    def unfamiliar(self, distance: Floats, sharpness: Floats) -> Flags:
        if self.familiarity is None:
            return np.zeros(len(distance), bool)
        return ~((distance <= self.familiarity.max_distance) & (sharpness >= self.familiarity.min_sharpness))
