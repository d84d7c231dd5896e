"""From a batch's samples to who is answered."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.runtime.moments import Moments
from demur.schema import Reason, Score
from demur.triage.familiarity import KnownData, sharpness
from demur.triage.policy import Flags, Floats, Policy, uncertainty_scores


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


@dataclass(frozen=True)
class Judge:
    """Applies a model's policy. `measures` takes familiarity's inputs even where nothing is known yet."""

    policy: Policy
    known: KnownData | None
    measures: bool

    def assess(self, pixels: NDArray[np.float32], moments: Moments, features: NDArray[Any]) -> Assessment:
        draws, mean, variance, entropy, information = moments
        scores = uncertainty_scores(mean, variance, entropy, information)
        unmeasured = np.full(len(pixels), np.nan)
        distance = self.known.distance(features) if self.known else unmeasured
        sharp = sharpness(pixels) if self.measures else unmeasured
        sound = np.isfinite(entropy) & (draws.min((0, 2)) >= 0) & (draws.max((0, 2)) <= 1 + 1e-6)
        return Assessment(
            draws=draws.transpose(1, 0, 2),
            mean=mean,
            variance=variance,
            scores=scores,
            features=features,
            distance=distance,
            sharpness=sharp,
            uncertain=self.policy.uncertain(scores[self.policy.score]),
            unfamiliar=self.policy.unfamiliar(distance, sharp),
            sound=sound & np.isfinite(distance) if self.known else sound,
        )
