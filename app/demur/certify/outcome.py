"""Did new labelled images show that a guarantee is kept, or broken? Often they show neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.certify.advice import least_units, shows_kept, units_needed
from demur.certify.evidence import Evidence, Wagers, gather
from demur.certify.promises import Outcomes, Target
from demur.certify.thresholds import met_as_counted
from demur.tasks.questions import Question, class_mix
from demur.wording import listed, promised_of_cases

Outcome = Literal["kept", "broken", "inconclusive", "uncertified"]
# What more such images would show. It is `unknown` where no answer bears on a promise yet.
Trend = Literal["kept", "broken", "unknown"]

WORST_FIRST = ("broken", "inconclusive", "kept")
BY_CHANCE = 3  # standard errors. A mix that is further from the assumed one must be weighted back to it.


@dataclass(frozen=True)
class Examination:
    outcome: Outcome
    promises: list[str] = field(default_factory=list)  # those that the outcome is about
    more_needed: int | None = None  # units, if they showed the rates that these do
    obstacles: list[str] = field(default_factory=list)  # why no number of such images could show it kept
    trend: Trend = "kept"


class Forecast(NamedTuple):
    units: int | None  # None if no number would decide
    trend: Trend


def all_together(examinations: Sequence[Examination]) -> Examination:
    """Of a guarantee, from those of its questions."""
    worst = min((each.outcome for each in examinations), key=WORST_FIRST.index)
    deciding = [each for each in examinations if each.outcome == worst]
    obstacles = list(dict.fromkeys(obstacle for each in deciding for obstacle in each.obstacles))
    more = _first_to_decide([Forecast(each.more_needed, each.trend) for each in deciding])
    return Examination(
        worst,
        [promise for each in deciding for promise in each.promises],
        more_needed=None if obstacles else more.units,
        obstacles=obstacles,
        trend=more.trend,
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
    if question.has_a_mix and (obstacle := _mismatch_of_classes(seen_mix, assumed_mix, question)):
        return Examination("inconclusive", promises, obstacles=[obstacle])
    if of_cases and not on_cases:
        return Examination("inconclusive", of_cases, obstacles=["That takes whole cases, with every image of each."])
    if target.mix is None and _differs_beyond_chance(seen_mix, assumed_mix, outcomes.unit_count):
        tests += tests_of(replace(target, mix=assumed_mix))

    undecided = [(promise, evidence) for promise, evidence in tests if not shows_kept(evidence, confidence)]
    if not undecided:
        return Examination("kept", promises)
    doubted = list(dict.fromkeys(promise for promise, _ in undecided))
    units = outcomes.unit_count
    needed, trend = _first_to_decide([_forecast(evidence, units, confidence, alarm_level) for _, evidence in undecided])
    return Examination("inconclusive", doubted, more_needed=max(1, needed - units) if needed else None, trend=trend)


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


def _mismatch_of_classes(seen_mix: Floats, assumed_mix: Floats, question: Question) -> str | None:
    """No weighting makes up for a class that only one of the mixes holds."""
    labels, is_seen, is_assumed = question.classes, seen_mix != 0, assumed_mix != 0
    if absent := list(compress(labels, is_assumed & ~is_seen)):
        if question.finding:
            return f"{'No' if question.finding in absent else 'Every'} image here has {question.finding}."
        return f"No image here is of {listed(absent)}."
    if excluded := list(compress(labels, is_seen & ~is_assumed)):
        return f"It assumes that {listed(excluded)} never occurs, but it does here."
    return None


def _differs_beyond_chance(seen_mix: Floats, assumed_mix: Floats, units: int) -> bool:
    standard_error = np.sqrt(assumed_mix * (1 - assumed_mix) / units)
    return bool((np.abs(seen_mix - assumed_mix) > BY_CHANCE * standard_error).any())


def _forecast(evidence: Evidence, units: int, confidence: float, alarm_level: float) -> Forecast:
    """At the rate seen so far: enough units to show a promise kept or, if no number would, to show it broken."""
    if not evidence.trials[0]:
        at_best = least_units(evidence.rate, confidence, every_image=isinstance(evidence, Wagers))
        return Forecast(units + at_best, "unknown")
    if to_keep := units_needed(evidence, units, partial(shows_kept, confidence=confidence)):
        return Forecast(to_keep, "kept")
    return Forecast(units_needed(evidence, units, partial(_shows_broken, level=alarm_level)), "broken")


def _first_to_decide(forecasts: Sequence[Forecast]) -> Forecast:
    """One broken promise settles a guarantee. To keep it takes them all."""
    if to_break := [each.units for each in forecasts if each.units and each.trend == "broken"]:
        return Forecast(min(to_break), "broken")
    if not all(each.units for each in forecasts):
        return Forecast(None, "kept")
    return max(forecasts, key=lambda each: each.units or 0)
