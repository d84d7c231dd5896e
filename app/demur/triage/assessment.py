"""From a batch's measures to who is answered."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Flags, Floats
from demur.schema import Reason, Score
from demur.triage.measures import Measures
from demur.triage.policy import Policy, uncertainty_scores


@dataclass(frozen=True)
class Assessment:
    """All that is known about a batch of images, one row each."""

    draws: Floats  # [images, T, classes]
    mean: Floats  # [images, classes]
    variance: Floats  # [images, classes]
    scores: dict[Score, Floats]
    features: NDArray[Any]
    distance: Floats
    sharpness: Floats
    uncertain: Flags
    unfamiliar: Flags
    sound: Flags  # false where the network returned NaN, infinity or no probabilities

    @classmethod
    def of(cls, found: Measures, policy: Policy) -> "Assessment":
        scores = uncertainty_scores(found.mean, found.variance, found.entropy, found.mutual_information)
        sound = found.are_probabilities & np.isfinite(found.entropy)
        return cls(
            draws=found.draws,
            mean=found.mean,
            variance=found.variance,
            scores=scores,
            features=found.features,
            distance=found.distance,
            sharpness=found.sharpness,
            uncertain=policy.uncertain(scores[policy.score]),
            unfamiliar=policy.unfamiliar(found.distance, found.sharpness),
            sound=sound & np.isfinite(found.distance) if policy.familiarity else sound,
        )

    @property
    def answered(self) -> Flags:
        return self.sound & ~self.uncertain & ~self.unfamiliar

    def reasons(self, row: int) -> list[Reason]:
        raised: dict[Reason, bool] = {"uncertain": self.uncertain[row], "unfamiliar": self.unfamiliar[row]}
        return [reason for reason, holds in raised.items() if holds]

    @classmethod
    def join(cls, batches: Iterable["Assessment"]) -> "Assessment":
        """Many batches as one, with the draws left out to save memory."""
        parts = [vars(batch) | {"draws": batch.draws[:, :0].copy()} for batch in batches]
        scores = {name: np.concatenate([part["scores"][name] for part in parts]) for name in parts[0]["scores"]}
        arrays: dict[str, Any] = {
            key: np.concatenate([part[key] for part in parts]) for key in parts[0] if key != "scores"
        }
        return cls(scores=scores, **arrays)
