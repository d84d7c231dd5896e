"""The audit, read from start to end with nothing stored and nothing clever."""

import math

import pytest

from demur.watch.sequential import ODDS_RATIOS, RUN_LENGTH, bounds


def sample_of(drawn):
    """Each image once, in the order drawn. Of its copies, the first that has a label counts."""
    sample = {}
    for each in drawn:
        earlier = sample.get(each["image"])
        if earlier is None or (earlier["verdict"] is None and each["reviewed"]):
            sample[each["image"]] = each
    return list(sample.values())


def assert_audit_of(sample, report, *, by_case):
    """Of its promises, the one on all answers."""
    units = {}
    for place, each in enumerate(sample):
        units.setdefault(each["case"] if by_case and each["case"] else place, []).append(each)
    votes = [_votes(images) for images in units.values()]
    answered = [each for each in sample if each["confident"]]
    promise = report.promises[0]

    assert (report.drawn, report.unreviewed) == (len(sample), sum(not each["reviewed"] for each in sample))
    assert promise.unresolved == sum(each["verdict"] is None for each in answered)
    assert promise.errors == sum(each["verdict"] not in (None, each["label"]) for each in answered)
    assert promise.evidence == pytest.approx(_evidence(votes, promise.limit))
    assert promise.course[-1].drawn == len(units)
    for point in promise.course[1:]:
        trials, failures, worst_trials, worst_failures = map(sum, zip(*votes[: point.drawn], strict=True))
        expected = bounds(trials, failures, promise.limit)[0], bounds(worst_trials, worst_failures, promise.limit)[1]
        assert (point.low, point.high) == pytest.approx(expected, abs=2e-6)


def _votes(images):
    labelled = [each for each in images if each["verdict"] is not None]
    seen = [each["verdict"] != each["label"] for each in labelled if each["confident"]]
    worst = [each["verdict"] != each["label"] for each in images if each["confident"]]
    voters = max(1, len(labelled))
    return len(seen) / voters, sum(seen) / voters, len(worst) / len(images), sum(worst) / len(images)


def _evidence(votes, rate):
    best = 0
    for ratio in ODDS_RATIOS.ravel():
        height = 0
        for trials, failures, _, _ in votes:
            height = max(0, height + failures * math.log(ratio) - trials * math.log(1 + rate * (ratio - 1)))
            best = max(best, height)
    return best / math.log(RUN_LENGTH * len(ODDS_RATIOS))
