"""The call on cases: its arithmetic against a plain reader, and its promise by simulation."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from demur.calibration.cases import CaseTrial
from demur.certify.cases import LabelledCase, choose_rule, count_cases
from demur.schema import CertifiedCases, Guarantee
from demur.triage.cases import CaseRule, ClearPositive, doubts_of_counts, progress

TARGET = Guarantee(max_error=0.1, confidence=0.95, case_call="ill", max_missed_cases=0.1)
RULE = CaseRule(label="ill", score="probability", threshold=0.5, depth=3)
SIZE = 60


def case_of(suspicions, has_label, unit=0):
    return LabelledCase(np.array(suspicions), np.zeros(len(suspicions)), np.array(has_label), unit)


def draw_cases(rng, count, *, positive_images=6, faint=0.0, dirty=0.0):
    """On a faint slide no positive image shows. On a dirty one, a quarter of the others look positive."""
    cases = []
    for unit in range(count):
        has_label = np.arange(SIZE) < positive_images
        looks_positive = has_label & (rng.random(SIZE) < 0.95) | (rng.random(SIZE) < 0.01)
        suspicions = np.where(looks_positive, rng.uniform(0.9, 1, SIZE), rng.uniform(0.01, 0.2, SIZE))
        if rng.random() < faint:
            suspicions[has_label] = 0
        if rng.random() < dirty:
            suspicions[-SIZE // 4 :] = 0.995
        cases.append(case_of(suspicions, has_label, unit))
    return cases


def plain_reader(rule, suspicions, has_label):
    if max(suspicions) < rule.threshold:
        return "negative"
    most_suspicious_first = sorted(zip(suspicions, has_label, strict=True), reverse=True)
    return "positive" if any(truth for _, truth in most_suspicious_first[: rule.depth]) else "negative"


def test_serving_and_certifying_agree_with_a_plain_reader():
    rng, calls = np.random.default_rng(0), set()
    for _ in range(500):
        size = rng.integers(1, 9)
        case = case_of(rng.random(size) ** 2, rng.random(size) < 0.3)
        expected, ranked = plain_reader(RULE, case.mean, case.has_label), case.ranked("probability")
        looks = ["unseen"] * size
        while (so_far := progress(RULE, ranked.suspicions, looks)).to_look_at:
            place = so_far.to_look_at[0]
            looks[place] = "confirmed" if ranked.has_label[place] else "denied"
        assert so_far.call == expected
        assert ranked.is_missed(RULE) == (expected == "negative")
        calls.add((expected, case.is_positive))

        others = case.mean[~case.has_label].tolist()
        alone = [
            plain_reader(RULE, [one, *others], [True] + [False] * len(others)) for one in case.mean[case.has_label]
        ]
        if alone:
            assert ranked.share_missed_alone(RULE) == pytest.approx(alone.count("negative") / len(alone))
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("looks", "doubts", "call", "to_look_at", "obstacles"),
    [
        ("denied unseen unseen unseen", [], None, [1, 2], []),
        ("denied denied denied cannot_tell", [], "negative", [], []),
        ("denied cannot_tell denied denied", [], None, [], ["cannot_tell"]),
        ("cannot_tell unseen denied unseen", [], None, [1], []),
        ("cannot_tell confirmed unseen unseen", [], "positive", [], []),
        ("denied denied denied confirmed", [], "positive", [], []),
        ("gone denied denied unseen", [], None, [], ["images_gone"]),
        ("denied denied denied unseen", ["drifted"], None, [3], []),
        ("denied denied denied denied", ["drifted"], "negative", [], []),
        ("denied denied denied denied", ["too_few_images"], None, [], []),
        ("denied denied denied denied", ["unreadable"], None, [], []),
    ],
)
def test_only_denials_make_a_case_negative(looks, doubts, call, to_look_at, obstacles):
    found = progress(RULE, [0.9, 0.8, 0.2, 0.1], looks.split(), doubts)
    assert (found.call, found.to_look_at, found.obstacles) == (call, to_look_at, obstacles)


def test_a_clear_case_needs_no_one_unless_it_is_doubted_larger_or_denied():
    rule, suspicions = (
        RULE.model_copy(update={"clear": ClearPositive(images=2, threshold=0.8, largest_case=3)}),
        [0.9, 0.8, 0.2],
    )
    assert progress(rule, suspicions, ["unseen"] * 3).call == "positive"
    assert progress(rule, suspicions, ["unseen"] * 3, ["drifted"]).call is None
    assert progress(rule, [*suspicions, 0.1], ["unseen"] * 4).call is None
    assert progress(rule, suspicions, ["denied", "unseen", "unseen"]).to_look_at == [1, 2]


def test_sizes_that_are_far_from_the_certified_ones():
    sizes = {"fewest_images": 60, "most_images": 80, "fewest_positive_images": 1}
    certified = CertifiedCases(positive=50, missed=0, negative=0, false=0, **sizes)
    counts = (29, 0, 0), (30, 3, 6), (160, 0, 0), (161, 0, 0), (71, 8, 0), (74, 0, 15)
    found = [
        doubts_of_counts(certified, images, unreadable=lost, unfamiliar=strange) for images, lost, strange in counts
    ]
    assert found == [["too_few_images"], [], [], ["too_many_images"], ["unreadable"], ["unfamiliar"]]


def is_certified(target, tuning, certifying):
    trial = CaseTrial.of(target, tuning, certifying)
    return not list(trial.shortfalls()), trial.rule


def would_pass_with_independent_images(rule, cases):
    """Bound how often a positive image is missed, and take a case's images for so many tries."""
    missed = sum(6 * case.ranked(rule.score).share_missed_alone(rule) for case in cases)
    return beta.ppf(0.95, missed + 1, 6 * len(cases) - missed) ** 6 <= 0.1


def test_false_certificates_stay_within_the_confidence_and_independent_images_would_not():
    """Every rule misses the faint slides, which are just over the promised share."""
    rng, runs, false, naive = np.random.default_rng(0), 200, 0, 0
    for _ in range(runs):
        tuning, certifying = draw_cases(rng, 5, faint=0.101), draw_cases(rng, 61, faint=0.101)
        passes, rule = is_certified(TARGET, tuning, certifying)
        assert rule.depth <= SIZE - 6
        false += passes
        naive += would_pass_with_independent_images(rule, certifying)
    assert 0 < false <= binom.ppf(0.95, runs, 0.05)
    assert naive > 0.9 * runs


def test_false_certificates_for_clear_positives_stay_within_it_too():
    """Tuning seldom sees a dirty slide, and whichever rule it then chooses takes them all for clear."""
    rng, runs, false = np.random.default_rng(1), 100, 0
    target = TARGET.model_copy(update={"max_false_cases": 0.1})
    for _ in range(runs):
        tuning = draw_cases(rng, 3) + draw_cases(rng, 2, positive_images=0)
        certifying = draw_cases(rng, 40) + draw_cases(rng, 61, positive_images=0, dirty=0.101)
        passes, rule = is_certified(target, tuning, certifying)
        assert rule.clear.images <= SIZE // 4
        assert rule.clear.largest_case == SIZE
        false += passes
    assert 0 < false <= binom.ppf(0.95, runs, 0.05)


def test_a_rule_from_easy_cases_still_holds_on_harder_ones():
    rng = np.random.default_rng(2)
    trials = [
        is_certified(TARGET, draw_cases(rng, 8, positive_images=20), draw_cases(rng, 50, positive_images=2))
        for _ in range(20)
    ]
    assert sum(passes for passes, _ in trials) >= 18
    assert max(rule.depth for _, rule in trials) <= 8


def test_it_looks_deeper_where_false_alarms_come_first():
    rule = choose_rule([case_of([0.99] * 9 + [0.6] + [0.1] * 20, np.arange(30) == 9)] * 5, TARGET, 50)
    assert rule.depth == 12


def test_cases_that_share_a_picture_count_once():
    counts = count_cases(
        RULE, [case_of([0.9], [True], unit) for unit in (1, 1, 2)] + [case_of([0.1, 0.1], [False] * 2)]
    )
    assert (counts.positive, counts.negative, counts.fewest_images, counts.most_images) == (2, 1, 1, 2)


def test_a_refusal_says_how_many_cases_it_takes():
    found, missed = case_of([0.9, 0.1], [True, False]), case_of([0.2] * 60 + [0.0], [False] * 60 + [True])
    cases = [case_of(each.mean, each.has_label, unit) for unit, each in enumerate([found] * 38 + [missed] * 2)]
    [shortfall] = CaseTrial.of(TARGET, [found], cases).shortfalls()
    assert "2 of 40 positive cases got the wrong call" in shortfall
    needed = int(shortfall.split("about ")[1].split()[0])
    assert binom.cdf(round(needed / 20), needed, 0.1) <= 0.05
