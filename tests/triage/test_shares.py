from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from demur.triage.shares import shares_of

LABELS, SPECIMEN = ["common", "middling", "rare"], [0.7, 0.28, 0.02]


def test_with_every_image_known_it_is_the_exact_interval():
    shares = shares_of({"common": 40, "middling": 10}, LABELS, unknown=0, wrong=0)
    for label, count in zip(LABELS, (40, 10, 0), strict=True):
        exact = binomtest(count, 50).proportion_ci(0.95)
        assert dict(shares[label]) == pytest.approx({"share": count / 50, "low": exact.low, "high": exact.high})


def test_with_none_known_it_says_nothing():
    for unknown in (0, 5):
        assert dict(shares_of({}, LABELS, unknown=unknown, wrong=0)["rare"]) == {"share": 0, "low": 0, "high": 1}


def coverage(rng, *, allow_for_waiting=True, allow_for_errors=True):
    """Of the label that is covered least. The model abstains mostly on one label, and errs only towards another."""
    covered = Counter()
    for _ in range(400):
        truth = rng.choice(LABELS, 500, p=SPECIMEN)
        answers = np.where(rng.random(500) < 0.03, "rare", truth)
        waits = (truth == "middling") & (rng.random(500) < 0.3)
        unknown, wrong = waits.sum() * allow_for_waiting, 0.03 * (~waits).sum() * allow_for_errors
        shares = shares_of(Counter(answers[~waits].tolist()), LABELS, unknown=unknown, wrong=wrong)
        covered.update(
            {
                label: shares[label].low <= true <= shares[label].high
                for label, true in zip(LABELS, SPECIMEN, strict=True)
            }
        )
    return min(map(int, covered.values())) / 400


def test_it_covers_the_specimen_where_an_interval_on_the_answers_alone_does_not():
    rng = np.random.default_rng(0)
    assert coverage(rng) >= 0.95
    assert coverage(rng, allow_for_waiting=False) < 0.8
    assert coverage(rng, allow_for_errors=False) < 0.5
