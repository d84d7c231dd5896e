"""When nothing can be certified, say what could be."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from demur.certify.evidence import Evidence, Tally, Wagers, gather
from demur.certify.promises import Outcomes, Promise, Target
from demur.certify.thresholds import certified, certify, make_plan, total_doubt
from demur.wording import counted, percent, stated

# From 0.1% to 50%.
ROUND_RATES = [step * scale for scale in (1e-3, 1e-2, 1e-1) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 7.5)][:-1]
MAX_UNITS = 1_000_000
LOOSE_RATES = (0.05, 0.1)
WITH_TUNING = 1.5  # a third of new images tune
MEANWHILE = "Until then it can answer with no guarantee, or run as a shadow."
FEW_ANSWERS = 0.5  # as a share of the images


def shows_kept(evidence: Evidence, confidence: float) -> bool:
    """For evidence at a single threshold."""
    return bool(evidence.p_kept()[0] <= 1 - confidence)


def least_units(rate: float, confidence: float, *, every_image: bool = False) -> int:
    """The fewest independent units that certify `rate`, when all are answered and none is wrong."""
    one = Wagers(rate, np.ones((1, 1)), np.zeros((1, 1))) if every_image else Tally(rate, np.ones(1), np.zeros(1))
    ample = math.ceil(20 / rate)  # a promise that is just broken then shows no error with a chance of e^-20
    return bisect_left(range(ample), True, key=lambda units: shows_kept(one.scaled(units), confidence))


def new_units_needed(rate: float, confidence: float, noun: str, *, in_hand: int = 0) -> str:
    """In words, for `rate` and for looser ones. `in_hand` are those that the model has not seen."""

    def more(rate: float) -> int:
        return max(1, math.ceil(WITH_TUNING * least_units(rate, confidence)) - in_hand)

    looser = "".join(f", {stated(each)} about {more(each):,}" for each in LOOSE_RATES if each > rate)
    needed = counted(more(rate), f"more labelled {noun}")
    return f"If it never errs, certifying {stated(rate)} takes about {needed}{looser}. A third of those tune."


def best_rate(units: int, confidence: float, *, every_image: bool) -> float | None:
    """The lowest round rate that so many units could certify."""
    reachable = (rate for rate in ROUND_RATES if least_units(rate, confidence, every_image=every_image) <= units)
    return next(reachable, None)


def units_needed(evidence: Evidence, units: int, convinces: Callable[[Evidence], bool]) -> int | None:
    """How many units would convince, if they showed the rates that these do. None if no number would."""
    needed = bisect_left(range(MAX_UNITS), True, lo=units, key=lambda n: convinces(evidence.scaled(n / units)))
    return needed if needed < MAX_UNITS else None


def explain_failure(tuning: Outcomes, certifying: Outcomes, target: Target, labels: Sequence[str], noun: str) -> str:
    """`noun` is what one independent unit is: a patient or an image."""
    units = certifying.unit_count
    plan = make_plan(tuning, units, target)
    if certified(certifying, plan, target).any():
        return (
            f"With each {noun} counting equally the target is met, but image by image it is not: "
            f"the {noun}s with many images are answered wrongly too often."
        )
    best = total_doubt(gather(certifying, plan.thresholds, target)).argmin()
    size = counted(units, noun) + (f" ({counted(len(certifying), 'image')} in all)" if units < len(certifying) else "")
    lines = [f"Cannot certify that with {stated(target.confidence)} confidence on {size}."]
    threshold = plan.thresholds[[best]]
    answered = certifying.answered(threshold)[0]
    for promise, evidence in zip(target.promises, gather(certifying, threshold, target), strict=True):
        trials = promise.trials(answered, certifying.predicted, certifying.truth)
        count, wrong = int(trials.sum()), int((trials & answered & certifying.wrong).sum())
        seen = evidence.failures[0] / evidence.trials[0] if evidence.trials[0] else None
        is_as_counted = seen is None or not count or percent(seen) == percent(wrong / count)
        lead_in = ":" if is_as_counted else ", as the promise weighs them. Counted plainly, that is"
        lines.append(
            f"At best, {percent(seen)} of {_subject(promise, labels)} were wrong{lead_in} {wrong:,} of {count:,}. "
            + _shortfall(evidence, units, target.confidence, noun)
        )
    if answered.mean() < FEW_ANSWERS:
        lines.append(
            f"That is with only {answered.sum():,} of {counted(len(certifying), 'image')} answered. Of all of them, "
            f"the model gets {percent(certifying.wrong.mean())} wrong: check the labels, or improve the model."
        )
    return "\n".join([*lines, _reachable(tuning, certifying, target, labels, noun)])


def explain_briefly(tuning: Outcomes, certifying: Outcomes, target: Target, labels: Sequence[str], noun: str) -> str:
    """For one finding among many."""
    return (
        f"If it answered all {counted(len(certifying), 'image')}, {percent(certifying.wrong.mean())} would be wrong, "
        f'and {percent(certifying.truth.mean())} with "always absent". '
        + _reachable(tuning, certifying, target, labels, noun)
    )


def _subject(promise: Promise, labels: Sequence[str]) -> str:
    if promise.label is None:
        return "the answers"
    return f"the {'images of' if promise.kind == 'miss' else 'answers'} {labels[promise.label]!r}"


def _shortfall(evidence: Evidence, units: int, confidence: float, noun: str) -> str:
    """What it would take to certify this one promise."""
    least = least_units(evidence.rate, confidence, every_image=isinstance(evidence, Wagers))
    floor = f"{stated(evidence.rate)} takes at least {counted(least, noun)} with no error."
    if not evidence.trials[0]:
        return floor
    needed = units_needed(evidence, units, partial(shows_kept, confidence=confidence))
    if needed is None:
        return f"{floor} At this error rate, more {noun}s will not help: the model must improve."
    if needed == units:
        return f"That is enough for {stated(evidence.rate)} only if it is the one thing tested."
    return f"{floor} At this error rate, about {needed - units:,} more certifying {noun}s are needed."


def _reachable(tuning: Outcomes, certifying: Outcomes, target: Target, labels: Sequence[str], noun: str) -> str:
    for looser in _looser_targets(target):
        if certify(tuning, certifying, looser) is not None:
            return f"These {noun}s reach {_as_flags(looser, labels)}."
    return f"These {noun}s reach no target below 50% error."


def _looser_targets(target: Target) -> Iterator[Target]:
    """Raise the rates to ever higher floors: first those of single classes, then the overall one too."""
    for floor in ROUND_RATES:
        misses = {number: max(rate, floor) for number, rate in target.max_miss.items()}
        falses = {number: max(rate, floor) for number, rate in target.max_false.items()}
        by_class = replace(target, max_miss=misses, max_false=falses)
        if by_class.promises != target.promises:
            yield by_class
        if floor > target.max_error:
            yield replace(by_class, max_error=floor)


def _as_flags(target: Target, labels: Sequence[str]) -> str:
    misses = [f"--max-miss {labels[number]}={rate:g}" for number, rate in target.max_miss.items()]
    falses = [f"--max-false {labels[number]}={rate:g}" for number, rate in target.max_false.items()]
    return " ".join([f"--max-error {target.max_error:g}", *misses, *falses])
