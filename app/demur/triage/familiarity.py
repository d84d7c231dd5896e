"""How far an image is from the known data. Dropout alone is confident about foreign images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Floats

if TYPE_CHECKING:
    from demur.triage.policy import FamiliarityLimits

FOLDS = 10
MAX_AXES = 128  # bounds what the distance costs
MIN_SHRINKAGE = 1e-4
SHARPNESS_ROWS = 64  # enough for a steady ratio, at a fraction of the cost on large images


@dataclass(frozen=True)
class KnownData:
    """A Gaussian over standardised features, its covariance shrunk as by Ledoit and Wolf (2004).

    It is kept as its main axes plus a common variance in all other directions,
    so a few hundred images suffice for thousands of features.
    """

    centre: NDArray[np.float32]  # [features]
    scale: NDArray[np.float32]  # [features]
    axes: NDArray[np.float32]  # [rank, features], orthonormal
    variances: NDArray[np.float32]  # [rank + 1]: along each axis, then in every other direction

    @classmethod
    def fit(cls, features: NDArray[Any], shrinkage: float) -> "KnownData":
        standard, centre, scale = _standardise(features)
        _, singular, axes = np.linalg.svd(standard, full_matrices=False)
        eigenvalues, axes = singular**2 / len(standard), axes[:MAX_AXES]
        elsewhere = eigenvalues[MAX_AXES:].sum() / max(1, len(centre) - len(axes))
        kept = np.append(eigenvalues[:MAX_AXES], elsewhere)
        variances = (1 - shrinkage) * kept + shrinkage * (eigenvalues.sum() / len(centre) or 1)
        return cls(*(np.ascontiguousarray(part, np.float32) for part in (centre, scale, axes, variances)))

    def distance(self, features: NDArray[Any]) -> Floats:
        """The Mahalanobis distance of each row of [images, features]."""
        standard = ((features - self.centre) / self.scale).astype(np.float32)
        # einsum keeps BLAS's threads asleep; they would spin against ONNX Runtime's.
        along = np.square(np.einsum("if,af->ia", standard, self.axes), dtype=np.float64)
        squared = (along / self.variances[:-1]).sum(1)
        if len(self.axes) < len(self.centre):
            squared += (np.square(standard, dtype=np.float64).sum(1) - along.sum(1)).clip(0) / self.variances[-1]
        distance: Floats = np.sqrt(squared)
        return distance


def ledoit_wolf_shrinkage(features: NDArray[Any]) -> float:
    """How far to pull the covariance towards a sphere: its sampling noise over its distance from one."""
    standard, *_ = _standardise(features)
    count, width = standard.shape
    eigenvalues = np.linalg.svd(standard, compute_uv=False) ** 2 / count
    power = np.square(eigenvalues).sum()
    noise = (np.square(np.square(standard).sum(1)).mean() - power) / count
    signal = power - eigenvalues.sum() ** 2 / width
    return float(np.clip(noise / signal, MIN_SHRINKAGE, 1)) if signal > 0 else 1


def _standardise(features: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
    centre, spread = features.mean(0, np.float64), features.std(0, np.float64)
    # A channel that never fired here must not make its first flicker look infinitely strange.
    scale = np.maximum(spread, max(0.1 * float(np.median(spread)), 1e-6))
    return (features - centre) / scale, centre, scale


def sharpness(pixels: NDArray[np.float32]) -> Floats:
    """Variance of the Laplacian over variance of the image, for [images, channels, H, W]. Blur lowers it."""
    ratio: Floats = sharpness_with(np, pixels).astype(np.float64)
    return ratio


def sharpness_with(xp: Any, pixels: Any) -> Any:
    """`xp` is numpy or torch, whichever `pixels` belongs to."""
    height = pixels.shape[2]
    if height < 3:
        return xp.zeros_like(pixels[:, 0, 0, 0])
    step = max(1, height // SHARPNESS_ROWS)
    above, row, below = (pixels[:, :, start : height - 2 + start : step].sum(1) for start in range(3))
    laplacian = (above + below - 4 * row)[..., 1:-1] + row[..., :-2] + row[..., 2:]
    return xp.var(laplacian, (1, 2), correction=0) / (xp.var(row, (1, 2), correction=0) + 1e-8)


def learn_familiarity(
    features: NDArray[Any], sharpnesses: Floats, groups: NDArray[Any], false_alarms: float
) -> tuple[KnownData, "FamiliarityLimits", Floats]:
    """The fit, limits that `false_alarms` of ordinary images break, and each image's held-out distance.

    An image lies too close to a fit that saw it or its group, so the limit comes from fits that did not.
    They share the whole fit's shrinkage: their own would be higher, and their distances too short.
    """
    from demur.triage.policy import FamiliarityLimits  # not at the top: `sampling` runs without pydantic

    fold = np.unique(groups, return_inverse=True)[1] % FOLDS
    shrinkage, held_out = ledoit_wolf_shrinkage(features), np.empty(len(features))
    for left_out in (fold == number for number in np.unique(fold)):
        held_out[left_out] = KnownData.fit(features[~left_out], shrinkage).distance(features[left_out])
    # The Weibull position of a quantile is the chance that a new image falls below it.
    limits = FamiliarityLimits(
        max_distance=float(np.quantile(held_out, 1 - false_alarms / 2, method="weibull")),
        min_sharpness=float(np.quantile(sharpnesses, false_alarms / 2, method="weibull")),
    )
    return KnownData.fit(features, shrinkage), limits, held_out
