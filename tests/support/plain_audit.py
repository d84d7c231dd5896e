"""The audit, read from start to end with nothing stored and nothing clever."""

import math

import pytest

from demur.watch import sequential


def sample_of(drawn):
    """Each image once, in the order drawn. Of its copies, the first with a label counts, up to a disowned one."""
    sample, disowned = {}, set()
    for each in drawn:
        earlier = sample.get(each["image"])
        if earlier is None or (earlier["verdict"] is None and each["reviewed"] and each["image"] not in disowned):
            sample[each["image"]] = each
        if each.get("disowned"):
            disowned.add(each["image"])
    return list(sample.values())


def assert_audit_of(sample, report, *, by_case):
    """Of its promises, the one on all answers."""
    cases = {}
    for place, each in enumerate(sample):
        cases.setdefault(each["case"] or place, []).append(each)
    in_order, answered = list(cases.values()), [each for each in sample if each["confident"]]
    promise = report.promises[0]
    rate = promise.limit

    assert (report.drawn, report.unreviewed) == (len(sample), sum(not each["reviewed"] for each in sample))
    assert promise.unresolved == sum(each["verdict"] is None for each in answered)
    assert promise.errors == sum(each["verdict"] not in (None, each["label"]) for each in answered)
    seen = [_bet(images, by_case, only_labelled=True) for images in in_order]
    all_along = math.log(wealth_if_higher(seen, rate, rate), 100)
    assert promise.evidence == pytest.approx(max(evidence_of_late(seen, rate), all_along), abs=2e-3)

    assert promise.course[-1].drawn == (len(cases) if by_case else len(sample))
    for point in promise.course[1:]:
        sizes = [1 if by_case else len(images) for images in in_order]
        count = next(count for count in range(len(sizes) + 1) if sum(sizes[:count]) == point.drawn)
        at_worst = [[_bet(images, by_case) for images in in_order[:count]]]
        if not by_case:
            at_worst.append([_bet([image], False) for images in in_order[:count] for image in images])
        if point.high < 1:
            assert min(wealth_if_lower(bets, point.high) for bets in at_worst) > 99
        assert min(wealth_if_lower(bets, point.high / 1.01) for bets in at_worst) < 101
        if point.low > 0:
            assert wealth_if_higher(seen[:count], point.low, rate) > 99
        assert wealth_if_higher(seen[:count], max(point.low * 1.01, 2e-6), rate) < 101


def _bet(images, by_case, only_labelled=False):
    """(trials, failures)"""
    images = [each for each in images if each["verdict"] is not None or not only_labelled]
    weights = [(1 / len(images) if by_case else each.get("weight", 1)) * each["confident"] for each in images]
    return sum(weights), sum(w for w, each in zip(weights, images, strict=True) if each["verdict"] != each["label"])


def wealth_if_lower(bets, rate):
    total = 0
    for stake, most, share in zip(sequential.STAKES.flat, sequential.MOST_RISKED.flat, sequential.SHARES, strict=True):
        logs = [math.log(1 + min(stake, most / n) * (rate * n - failures)) for n, failures in bets if n]
        total += share * math.exp(min(sum(logs), 700))
    return total


def _log_gains(bets, odds_ratio, rate, promised):
    worse = promised * odds_ratio / (1 - promised + promised * odds_ratio)
    stake = (worse - promised) / (promised * (1 - promised))  # Kelly's
    return [math.log(1 + min(stake, 0.75 / (rate * n)) * (failures - rate * n)) for n, failures in bets if n]


def wealth_if_higher(bets, rate, promised):
    gamblers = zip(sequential.STEADY_ODDS_RATIOS.flat, sequential.STEADY_SHARES, strict=True)
    return sum(share * math.exp(min(sum(_log_gains(bets, ratio, rate, promised)), 700)) for ratio, share in gamblers)


def evidence_of_late(bets, rate):
    peak = last = 0
    for ratio in sequential.SUDDEN_ODDS_RATIOS.flat:
        height = 0
        for gain in _log_gains(bets, ratio, rate, rate):
            height = max(0, height + gain)
            peak = max(peak, height)
        last = max(last, height)
    alarm = math.log(100_000)
    return (peak if peak >= alarm else last) / alarm
