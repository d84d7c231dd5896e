"""From a batch's measures to who is answered."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Flags, Floats, Indices
from demur.runtime.outlines import Outline
from demur.schema import Reason, Score
from demur.triage.measures import Measures
from demur.triage.policy import Policy

Scores = dict[Score, Floats]  # ways to say how unsure the model is. Higher is less sure.


@dataclass(frozen=True)
class Assessment:
    """All that is known about a batch of images, one row each. Each finding is a question; other tasks have one."""

    draws: Floats  # [images, T, labels]
    mean: Floats  # [images, labels]
    variance: Floats  # [images, labels]
    likeliest: Indices  # the label by which the drift watch groups the image
    said: Indices  # [images, questions], the number of each answer
    question_scores: Scores  # each [images, questions]
    unsure: Flags  # [images, questions]
    uncertified: Flags  # [images, questions], where the policy never answers
    features: NDArray[Any]
    distance: Floats
    sharpness: Floats
    unfamiliar: Flags
    sound: Flags  # false where the network returned NaN, infinity or no probabilities
    outlines: tuple[Outline, ...] = ()

    @classmethod
    def of(cls, found: Measures, policy: Policy, *, likeliest: Indices, said: Indices, scores: Scores) -> "Assessment":
        sound = found.are_probabilities & np.isfinite(scores[policy.score]).all(1)
        unsure, uncertified = _withheld(scores, policy)
        return cls(
            draws=found.draws,
            mean=found.mean,
            variance=found.variance,
            likeliest=likeliest,
            said=said,
            question_scores=scores,
            unsure=unsure,
            uncertified=uncertified,
            features=found.features,
            distance=found.distance,
            sharpness=found.sharpness,
            unfamiliar=policy.unfamiliar(found.distance, found.sharpness),
            sound=sound & np.isfinite(found.distance) if policy.familiarity else sound,
            outlines=found.outlines,
        )

    def under(self, policy: Policy) -> "Assessment":
        """At that policy's thresholds."""
        unsure, uncertified = _withheld(self.question_scores, policy)
        return replace(self, unsure=unsure, uncertified=uncertified)

    @cached_property
    def scores(self) -> Scores:
        """For each image, its highest."""
        return {name: self.highest(name) for name in self.question_scores}

    def highest(self, score: Score) -> Floats:
        return np.asarray(self.question_scores[score].max(1))

    @property
    def uncertain(self) -> Flags:
        return np.asarray(self.unsure.any(1))

    @cached_property
    def questions_answered(self) -> Flags:
        return (self.sound & ~self.unfamiliar)[:, None] & ~self.unsure & ~self.uncertified

    @property
    def answered(self) -> Flags:
        """An image abstains if any of its questions does."""
        return np.asarray(self.questions_answered.all(1))

    def reasons(self, row: int, questions: slice = slice(None)) -> list[Reason]:
        raised: dict[Reason, bool] = {
            "uncertain": any(self.unsure[row, questions].tolist()),
            "unfamiliar": self.unfamiliar[row],
            "uncertified": any(self.uncertified[row, questions].tolist()),
        }
        return [reason for reason, holds in raised.items() if holds]

    def lightened(self) -> "Assessment":
        """Without the draws and the outlines, which take the most memory."""
        return replace(self, draws=self.draws[:, :0].copy(), outlines=())

    @classmethod
    def join(cls, batches: Iterable["Assessment"]) -> "Assessment":
        """Many batches as one, lightened."""
        parts = [batch.lightened() for batch in batches]
        scores = {
            name: np.concatenate([part.question_scores[name] for part in parts]) for name in parts[0].question_scores
        }
        names = [each.name for each in fields(cls) if each.name not in ("question_scores", "outlines")]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(question_scores=scores, **arrays)


def _withheld(scores: Scores, policy: Policy) -> tuple[Flags, Flags]:
    """The questions on which the policy is unsure, and those that it never answers."""
    unsure = policy.uncertain(scores[policy.score])
    uncertified = np.zeros(unsure.shape, bool)
    if policy.findings:
        uncertified[:] = [rule.why_uncertified is not None for rule in policy.findings]
        unsure &= ~uncertified
    return unsure, uncertified
