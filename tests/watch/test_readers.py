import numpy as np
import pytest

from demur.watch.agreement import readers_report
from demur.watch.call_truth import truth_of_a_case
from demur.watch.readers import Panel, Reading


def panel(story, waiting=False, chance=1):
    """As "1a 2b": who said what. "?" is "cannot tell", "-" an undo, and "!" marks one who was not asked."""
    entries, seen = [], set()
    for number, (reader, value, *unasked) in enumerate(story.split()):
        is_blind = reader not in seen and not unasked
        its_chance = chance if is_blind and seen else None
        entries.append(
            Reading(
                number, 0, reader, None if value in "?-" else value, is_blind, value == "-", its_chance, bool(unasked)
            )
        )
        seen.add(reader)
    return Panel(entries, waiting)


@pytest.mark.parametrize(
    ("story", "waiting", "verdict", "evidence"),
    [
        ("1a", False, "a", "a"),
        ("1a", True, "a", "a"),  # an agreement that is to be read again
        ("1b", False, "b", "b"),
        ("1b", True, "b", "unsettled"),
        ("1b 2b", False, "b", "b"),
        ("1b 2a", True, "b", "unsettled"),
        ("1b 2a", False, "b", "unsettled"),
        ("1a 2b", True, "a", "unsettled"),
        ("1b 2a 3a", False, "a", "a"),
        ("1b 2a 3c", False, "c", "c"),
        ("1? 2?", False, None, None),
        ("1b 1a", False, "a", "b"),  # swayed by the model
        ("1b 1- 1a", False, "a", "b"),
        ("1b 2b 3a!", False, "a", "b"),
        ("1b 2b 1a 2a", False, "a", "b"),
        ("1a 1b", False, "b", "unsettled"),  # an agreement that its reader disowns
        ("1a 1-", False, "none", "unsettled"),
        ("1b 2a 3a 1c", False, "a", "a"),  # one voter does not overrule two
        ("1b 2b 3a! 1a", False, "a", "b"),  # nor does one undo a correction
        ("1b 2b 2a!", False, "a", "b"),  # an operator who was a voter
        ("1b 2a 2- 3a", False, "a", "a"),
        ("1b 1-", False, "none", "b"),
        ("1b 2c! 1-", False, "c", "b"),
        ("1b 2c! 2-", False, "b", "b"),
        ("1a!", False, "a", "unsettled"),  # a look
    ],
)
def test_the_verdict_and_the_evidence_on_a_model_that_said_a(story, waiting, verdict, evidence):
    read = panel(story, waiting)
    assert (read.verdict.value if read.verdict else "none") == verdict
    assert (read.evidence_on("a").value if read.evidence_on("a") else "unsettled") == evidence


def test_kappa_is_that_of_all_images_though_mostly_disagreements_are_read_again():
    rng = np.random.default_rng(0)
    truth = rng.random(20_000) < 0.3
    first, second = (truth != (rng.random(len(truth)) < 0.05) for _ in range(2))
    agreement = (first == second).mean()
    by_chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())

    chances = np.where(first == truth, 0.1, 1)
    images = [
        (panel(f"1{one:d} 2{other:d}", chance=chance), f"{model:d}")
        for one, other, model, chance in zip(first.tolist(), second.tolist(), truth.tolist(), chances, strict=True)
        if rng.random() < chance
    ]
    [pair] = readers_report(images, several_readers=True).pairs
    assert (pair.share, pair.kappa) == pytest.approx((agreement, (agreement - by_chance) / (1 - by_chance)), abs=0.025)
    assert pair.agreed / pair.images < 0.7


def test_what_first_readers_miss_is_counted_among_the_settled_rechecks():
    stories = ["1a 2a"] * 58 + ["1a 2b 3b", "1a 2b 3a", "1a 2b", "1b 2b"]
    report = readers_report([(panel(story), "a") for story in stories], several_readers=True)
    assert (report.rechecked, report.missed) == (60, 1)
    assert (1 - report.missed_high) ** 60 + 60 * report.missed_high * (1 - report.missed_high) ** 59 == pytest.approx(
        0.05
    )


@pytest.mark.parametrize(
    ("stories", "truth"),
    [
        (["1n", "1n!"], "negative"),
        (["1n", ""], None),
        (["1n", "1?"], None),
        (["1p", ""], "positive"),
        (["1p!", "1n"], "negative"),
        (["1p 1n", "1n"], "positive"),
        (["1p 2p 3p", "1n"], "positive"),
        (["1p 2p 3n", "1n"], "negative"),
        (["1p 2n 3p", "1p 2p 3n"], "positive"),
    ],
)
def test_the_truth_of_a_case_that_was_called_negative(stories, truth):
    assert truth_of_a_case([("n", panel(story)) for story in stories], "p", was_called=False) == truth
