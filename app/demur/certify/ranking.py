"""How well a score puts the mistakes last. Tied images are answered together, as a threshold would."""

import numpy as np
from scipy.stats import mannwhitneyu

from demur.arrays import Flags, Floats


def risk_coverage(scores: Floats, wrong: Flags) -> tuple[Floats, Floats]:
    """At each distinct threshold, the share of images answered and the error rate among them."""
    _, rank, images_at_rank = np.unique(scores, return_inverse=True, return_counts=True)
    answered, errors = images_at_rank.cumsum(), np.bincount(rank, weights=wrong).cumsum()
    return answered / len(scores), errors / answered


def area_under_risk_coverage(scores: Floats, wrong: Flags) -> float:
    """AURC: the error rate, averaged over all coverages. Lower is better."""
    coverage, risk = risk_coverage(scores, wrong)
    return float((np.diff(coverage, prepend=0) * risk).sum())


def error_auroc(scores: Floats, wrong: Flags) -> float | None:
    """The chance that a wrong answer scores higher than a right one: Mann and Whitney's U, as a share of all pairs.

    None unless there are both.
    """
    of_wrong, of_right = scores[wrong].astype(np.float64), scores[~wrong].astype(np.float64)
    if not len(of_wrong) or not len(of_right):
        return None
    pairs_in_order = mannwhitneyu(of_wrong, of_right, method="asymptotic").statistic
    return float(pairs_in_order / (len(of_wrong) * len(of_right)))
