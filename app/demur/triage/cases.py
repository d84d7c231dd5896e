"""The rule that calls a case, in serving and in calibration alike.

A case's images are ranked by suspicion. If none reaches a threshold, the case is negative with no look. Otherwise a
person sees the first few in order: one that is confirmed makes it positive, and it is negative once all are denied.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from pydantic import PositiveInt

from demur.arrays import Floats
from demur.schema import CertifiedCases
from demur.schema.cases import Call, CaseReason, CaseState
from demur.values import Value

SuspicionScore = Literal["probability", "probability_plus_deviation"]
# What is known of one image. One that is `gone` was deleted before anyone saw it.
Look = Literal["unseen", "confirmed", "denied", "cannot_tell", "gone"]

NOT_SEEN: tuple[Look, ...] = ("unseen", "gone")
SUSPICION_SCORES: tuple[SuspicionScore, ...] = get_args(SuspicionScore)
SIZE_FACTOR = 2  # how much smaller or larger than those that certified a case may be
MAX_UNREADABLE, MAX_UNFAMILIAR = 0.1, 0.2  # as shares of a case
# To find nothing in such a case shows nothing.
POOR_SAMPLE: set[CaseReason] = {"too_few_images", "unreadable", "incomplete", "several_patients"}


class ClearPositive(Value):
    """A case is positive with no look if so many of its images reach this suspicion."""

    images: PositiveInt
    threshold: float
    largest_case: int | None = None  # of the negative ones that certified it. A larger one has more false alarms.

    def holds_for(self, suspicions: Sequence[float] | Floats) -> bool:
        return sum(suspicion >= self.threshold for suspicion in suspicions) >= self.images


class CaseRule(Value):
    label: str  # a case is positive if it holds an image of it
    score: SuspicionScore
    threshold: float
    depth: PositiveInt
    clear: ClearPositive | None = None

    def is_clear(self, suspicions: Sequence[float], looks: Sequence[Look]) -> bool:
        """An image that a person has seen no longer counts on the model's word."""
        if self.clear is None or len(suspicions) > (self.clear.largest_case or 0):
            return False
        return self.clear.holds_for([each for each, look in zip(suspicions, looks, strict=True) if look in NOT_SEEN])

    def most_looks(self, suspicions: Sequence[float] | Floats) -> int:
        """How many of a case's images must be denied before it is negative."""
        is_below = all(suspicion < self.threshold for suspicion in suspicions)
        return 0 if is_below else min(self.depth, len(suspicions))


@dataclass(frozen=True)
class Progress:
    call: Call | None = None
    to_look_at: list[int] = field(default_factory=list)  # by their places in the ranking
    obstacles: list[CaseReason] = field(default_factory=list)  # why it cannot end negative


def suspicion_of(score: SuspicionScore, mean: Floats, variance: Floats) -> Floats:
    """From the moments of the label's probability. With its deviation added, a doubtful image ranks higher."""
    return mean if score == "probability" else mean + np.sqrt(variance)


def progress(
    rule: CaseRule, suspicions: Sequence[float], looks: Sequence[Look], doubts: Sequence[CaseReason] = ()
) -> Progress:
    """Where a case stands. Its images come most suspicious first.

    `doubts` say why the certificate does not cover it. With any, the rule is set aside and a person sees every image.
    """
    if "confirmed" in looks or (not doubts and rule.is_clear(suspicions, looks)):
        return Progress("positive")

    needed = looks if doubts else looks[: rule.most_looks(suspicions)]
    to_look_at = [place for place, look in enumerate(needed) if look == "unseen"]
    obstacles: list[CaseReason] = []
    if "cannot_tell" in needed and not to_look_at:
        obstacles.append("cannot_tell")
    if "gone" in needed:
        obstacles.append("images_gone")
    is_negative = not to_look_at and not obstacles and POOR_SAMPLE.isdisjoint(doubts)
    return Progress("negative" if is_negative else None, to_look_at, obstacles)


def reasons_of(state: CaseState, rule: CaseRule | None, others: Sequence[CaseReason]) -> list[CaseReason]:
    """All the reasons why a case has no certified call."""
    unfinished: list[CaseReason] = [] if state == "done" else [state]
    no_rule: list[CaseReason] = [] if rule else ["no_certified_call"]
    return [*unfinished, *no_rule, *others]


def doubts_of_counts(certified: CertifiedCases, images: int, *, unreadable: int, unfamiliar: int) -> list[CaseReason]:
    """More images hide a positive one among more false alarms, and fewer may have left it out.

    That an unfamiliar image is not suspicious means little, so a case may hold only a few.
    """
    doubts: list[CaseReason] = []
    if images < certified.fewest_images / SIZE_FACTOR:
        doubts.append("too_few_images")
    if images > certified.most_images * SIZE_FACTOR:
        doubts.append("too_many_images")
    if unreadable > MAX_UNREADABLE * (images + unreadable):
        doubts.append("unreadable")
    if unfamiliar > MAX_UNFAMILIAR * images:
        doubts.append("unfamiliar")
    return doubts
