"""How well a score puts the mistakes last. Tied cases are answered together, as a threshold would."""

import numpy as np
from scipy.stats import rankdata

from demur.triage.policy import Flags, Floats


def risk_coverage(scores: Floats, wrong: Flags) -> tuple[Floats, Floats]:
    """At each distinct threshold, the share of cases answered and the error rate among them."""
    _, tie, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    answered = sizes.cumsum()
    return answered / len(scores), np.bincount(tie, wrong).cumsum() / answered


def area_under_risk_coverage(scores: Floats, wrong: Flags) -> float:
    """AURC: the error rate, averaged over all coverages. Lower is better."""
    coverage, risk = risk_coverage(scores, wrong)
    return float((np.diff(coverage, prepend=0) * risk).sum())


def error_auroc(scores: Floats, wrong: Flags) -> float | None:
    """The chance that a wrong case scores higher than a right one. None unless there are both."""
    errors, right = int(wrong.sum()), int((~wrong).sum())
    if not errors or not right:
        return None
    return float((rankdata(scores)[wrong].sum() - errors * (errors + 1) / 2) / (errors * right))
