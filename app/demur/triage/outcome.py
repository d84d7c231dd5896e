"""Did new labelled cases show that a guarantee is kept, or broken? Often they show neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from demur.schema import Guarantee
from demur.triage.advice import least_cases, units_needed
from demur.triage.evidence import Evidence, gather
from demur.triage.promises import Outcomes, Target, class_mix
from demur.wording import listed, promised

Outcome = Literal["kept", "broken", "inconclusive", "uncertified"]

BY_CHANCE = 3  # standard errors. A mix that is further from the assumed one must be weighted back to it.


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    promises: list[str] = field(default_factory=list)  # those that the outcome is about
    more_needed: int | None = None  # units, if they showed the rates that these do
    obstacles: list[str] = field(default_factory=list)  # why no number of such cases could show it kept


def examine_guarantee(
    cases: Outcomes, threshold: float, guarantee: Guarantee, labels: Sequence[str], *, every_image: bool
) -> Finding:
    """The tests are those that certify, at the one threshold that serves."""
    words, level = promised(guarantee), 1 - guarantee.confidence
    target = replace(Target.of(guarantee, labels), every_image=every_image)
    evidence = gather(cases, np.array([threshold]), target)

    def shows_kept(seen: Evidence) -> bool:
        return bool(seen.p_kept()[0] <= level)

    def shows_broken(seen: Evidence) -> bool:
        return bool(seen.p_broken()[0] <= level / len(words))  # any one promise could raise the alarm

    if broken := [promise for promise, seen in zip(words, evidence, strict=True) if shows_broken(seen)]:
        return Finding("broken", broken)

    mix = class_mix(cases.truth, cases.units, len(labels))
    assumed = np.array([guarantee.mix.get(label, np.nan) for label in labels])  # the first release stated none
    if absent := [label for label, share, due in zip(labels, mix, assumed, strict=True) if not share and due != 0]:
        return Finding("inconclusive", words, obstacles=[f"No image here is of {listed(absent)}."])
    if excluded := [label for label, share, due in zip(labels, mix, assumed, strict=True) if share and due == 0]:
        return Finding(
            "inconclusive", words, obstacles=[f"It assumes that {listed(excluded)} never occurs, but it does here."]
        )
    standard_error = np.sqrt(assumed * (1 - assumed) / cases.unit_count)
    if target.mix is None and (np.abs(mix - assumed) > BY_CHANCE * standard_error).any():
        evidence += gather(cases, np.array([threshold]), replace(target, mix=assumed))

    open_questions = {number: seen for number, seen in enumerate(evidence) if not shows_kept(seen)}
    if not open_questions:
        return Finding("kept", words)

    units = cases.unit_count
    to_keep = [_units_to_keep(seen, units, guarantee.confidence) for seen in open_questions.values()]
    to_break = [units_needed(seen, units, shows_broken) for seen in open_questions.values()]
    needed = max(filter(None, to_keep)) if all(to_keep) else min(filter(None, to_break), default=0)
    doubted = list(dict.fromkeys(words[number % len(words)] for number in open_questions))
    return Finding("inconclusive", doubted, more_needed=max(1, needed - units) if needed else None)


def _units_to_keep(seen: Evidence, units: int, confidence: float) -> int | None:
    if not seen.trials[0]:
        return units + least_cases(seen.rate, confidence)
    return units_needed(seen, units, lambda larger: bool(larger.p_kept()[0] <= 1 - confidence))
