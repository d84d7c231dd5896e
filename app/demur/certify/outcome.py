"""Did new labelled images show that a guarantee is kept, or broken? Often they show neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Literal

import numpy as np

from demur.arrays import Floats
from demur.certify.advice import least_units, shows_kept, units_needed
from demur.certify.evidence import Evidence, gather
from demur.certify.promises import Outcomes, Target
from demur.certify.thresholds import met_as_counted
from demur.tasks.questions import Question, class_mix
from demur.wording import listed, promised_of_cases

Outcome = Literal["kept", "broken", "inconclusive", "uncertified"]

WORST_FIRST = ("broken", "inconclusive", "kept")
BY_CHANCE = 3  # standard errors. A mix that is further from the assumed one must be weighted back to it.


@dataclass(frozen=True)
class Examination:
    outcome: Outcome
    promises: list[str] = field(default_factory=list)  # those that the outcome is about
    more_needed: int | None = None  # units, if they showed the rates that these do
    obstacles: list[str] = field(default_factory=list)  # why no number of such images could show it kept


def all_together(examinations: Sequence[Examination]) -> Examination:
    """Of a guarantee, from those of its questions."""
    worst = min((each.outcome for each in examinations), key=WORST_FIRST.index)
    deciding = [each for each in examinations if each.outcome == worst]
    needs = [each.more_needed for each in deciding]
    return Examination(
        worst,
        [promise for each in deciding for promise in each.promises],
        more_needed=max(filter(None, needs)) if all(needs) else None,
        obstacles=list(dict.fromkeys(obstacle for each in deciding for obstacle in each.obstacles)),
    )


def examine_question(
    outcomes: Outcomes,
    threshold: float,
    question: Question,
    *,
    every_image: bool,
    on_cases: Sequence[Evidence] = (),
    among: int = 1,
) -> Examination:
    """Broken if any promise is shown broken, and kept if all are shown kept.

    The tests are those that certify, at the one threshold that serves. `on_cases` are those of a call on cases.
    It is one `among` so many questions.
    """
    guarantee, labels = question.guarantee, question.classes
    of_cases, confidence = promised_of_cases(guarantee), guarantee.confidence
    promises = question.promises + of_cases
    if not len(outcomes):
        return Examination("inconclusive", promises, obstacles=[f"No image here is labelled for {question.finding}."])
    target = replace(Target.of(guarantee, labels), every_image=every_image)

    def tests_of(target: Target) -> list[tuple[str, Evidence]]:
        return list(zip(question.promises, gather(outcomes, np.array([threshold]), target), strict=True))

    tests = tests_of(target) + list(zip(of_cases, on_cases, strict=False))
    alarm_level = (1 - confidence) / (among * len(promises))  # Bonferroni's, since any one could raise the alarm
    if broken := [promise for promise, evidence in tests if _shows_broken(evidence, alarm_level)]:
        return Examination("broken", broken)

    seen_mix = class_mix(outcomes.truth, outcomes.units, len(labels))
    assumed_mix = np.array([guarantee.mix.get(label, np.nan) for label in labels])  # the first release stated none
    if question.has_a_mix and (obstacle := _mismatch_of_classes(seen_mix, assumed_mix, labels)):
        return Examination("inconclusive", promises, obstacles=[obstacle])
    if of_cases and not on_cases:
        return Examination("inconclusive", of_cases, obstacles=["That takes whole cases, with every image of each."])
    if target.mix is None and _differs_beyond_chance(seen_mix, assumed_mix, outcomes.unit_count):
        tests += tests_of(replace(target, mix=assumed_mix))

    undecided = [(promise, evidence) for promise, evidence in tests if not shows_kept(evidence, confidence)]
    if not undecided:
        return Examination("kept", promises)
    doubted = list(dict.fromkeys(promise for promise, _ in undecided))
    needed = _units_to_decide([evidence for _, evidence in undecided], outcomes.unit_count, confidence, alarm_level)
    return Examination("inconclusive", doubted, more_needed=max(1, needed - outcomes.unit_count) if needed else None)


def excess_as_counted(outcomes: Outcomes, threshold: float, question: Question) -> list[str]:
    """The tests take each patient once, so a few with many wrong images can hide. This says so, if they do."""
    thresholds = np.array([threshold])
    if met_as_counted(outcomes, thresholds, Target.of(question.guarantee, question.classes))[0]:
        return []
    answered = outcomes.answered(thresholds)[0]
    wrong = int((answered & outcomes.wrong).sum())
    answers = f"answers on {question.finding}" if question.finding else "answers"
    return [f"By patient it holds, but not image by image: {wrong:,} of {answered.sum():,} {answers} are wrong."]


def _shows_broken(evidence: Evidence, level: float) -> bool:
    return bool(evidence.p_broken()[0] <= level)


def _mismatch_of_classes(seen_mix: Floats, assumed_mix: Floats, labels: Sequence[str]) -> str | None:
    """No weighting makes up for a class that only one of the mixes holds."""
    is_seen, is_assumed = seen_mix != 0, assumed_mix != 0
    if absent := list(compress(labels, is_assumed & ~is_seen)):
        return f"No image here is of {listed(absent)}."
    if excluded := list(compress(labels, is_seen & ~is_assumed)):
        return f"It assumes that {listed(excluded)} never occurs, but it does here."
    return None


def _differs_beyond_chance(seen_mix: Floats, assumed_mix: Floats, units: int) -> bool:
    standard_error = np.sqrt(assumed_mix * (1 - assumed_mix) / units)
    return bool((np.abs(seen_mix - assumed_mix) > BY_CHANCE * standard_error).any())


def _units_to_decide(undecided: Sequence[Evidence], units: int, confidence: float, alarm_level: float) -> int | None:
    """At the rates seen so far: enough to show every promise kept or, if no number would, to show one broken."""
    to_keep = [_units_to_keep(evidence, units, confidence) for evidence in undecided]
    if all(to_keep):
        return max(filter(None, to_keep))
    to_break = [units_needed(evidence, units, partial(_shows_broken, level=alarm_level)) for evidence in undecided]
    return min(filter(None, to_break), default=None)


def _units_to_keep(evidence: Evidence, units: int, confidence: float) -> int | None:
    if not evidence.trials[0]:  # there is no rate to go by
        return units + least_units(evidence.rate, confidence)
    return units_needed(evidence, units, partial(shows_kept, confidence=confidence))
