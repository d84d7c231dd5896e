"""The task `findings`: each label is present or absent by itself, and is answered, promised and judged by itself."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from demur.arrays import Array, Floats, Indices
from demur.errors import RefusedError
from demur.images import Preprocessing
from demur.runtime.moments import class_scores, finding_moments
from demur.schema import Finding, Guarantee, Prediction
from demur.schema.review import NewVerdict
from demur.tasks.questions import UNKNOWN, Question, Truth, class_mix
from demur.tasks.task import Fields, Sample, Sampled, Task, Wanted, refuse_promises, uncertainty_of
from demur.triage.assessment import Assessment, Scores
from demur.triage.measures import Measures
from demur.triage.policy import FindingRule, Policy
from demur.triage.views import View, sample_views
from demur.wording import listed, percent, stated

if TYPE_CHECKING:
    from demur.datasets import LabelledImage

ABSENT, PRESENT = "absent", "present"
NO_FINDING = "No Finding"


class FindingsTask(Task):
    name = "findings"
    usual_activation = "sigmoid"
    operating_points = (0.5, 0.35, 0.65, 0.2, 0.8, 0.1, 0.9, 0.05, 0.02)  # the more usual first
    least_positives = 10
    brief_columns = 2

    @property
    def findings(self) -> tuple[str, ...]:
        return self.labels

    def check(self, preprocessing: Preprocessing) -> None:
        if self.activation == "softmax" or self.single_output:
            raise ValueError("findings need an output each, and the activation sigmoid or none")

    def sample(self, sampler: Sample, inputs: Array, views: Collection[View], samples: int) -> Sampled:
        outputs, features = sample_views(sampler, inputs, views, samples)
        scores = class_scores(np, outputs, len(self.labels), self.activation, single_output=False)
        return Sampled(finding_moments(scores, self.activation), features)

    def assess(self, found: Measures, policy: Policy) -> Assessment:
        said, least_confidence = _decided(found.mean, [rule.operating_point for rule in policy.findings] or [0.5])
        scores: Scores = {
            "variance": found.variance,
            "entropy": found.entropy,
            "mutual_information": found.mutual_information,
            "least_confidence": least_confidence,
        }
        return Assessment.of(found, policy, likeliest=found.mean.argmax(1), said=said, scores=scores)

    def at_operating_points(self, found: Assessment, points: Sequence[float]) -> Assessment:
        said, least_confidence = _decided(found.mean, points)
        return replace(found, said=said, question_scores=found.question_scores | {"least_confidence": least_confidence})

    def describe(self, found: Assessment, row: int, policy: Policy, wanted: Wanted) -> Fields:
        rules, findings = self._rules(policy), []
        moments = zip(found.said[row].tolist(), found.mean[row].tolist(), found.variance[row].tolist(), strict=True)
        for number, (said, mean, variance) in enumerate(moments):
            reasons = found.reasons(row, slice(number, number + 1))
            finding = Finding(
                label=self.labels[number],
                present=said == 1,
                probability=mean,
                variance=variance,
                abstain=bool(reasons),
                reasons=reasons,
                operating_point=rules[number].operating_point,
                why_uncertified=rules[number].why_uncertified,
            )
            findings.append(finding)

        scores = found.question_scores[policy.score][row].tolist()
        excess = [-np.inf if rule.why_uncertified else scores[at] - rule.threshold for at, rule in enumerate(rules)]
        most_doubtful = excess.index(max(excess))
        return {
            "findings": findings,
            "uncertainty": uncertainty_of(found, row, most_doubtful, policy.score, rules[most_doubtful].threshold),
            "draws": found.draws[row].tolist() if wanted.draws else None,
        }

    def with_thresholds(self, policy: Policy, thresholds: Sequence[float | str]) -> Policy:
        rules = tuple(
            rule.model_copy(
                update={"threshold": 0, "why_uncertified": its} if isinstance(its, str) else {"threshold": its}
            )
            for rule, its in zip(self._rules(policy), thresholds, strict=True)
        )
        return policy.model_copy(update={"findings": rules, "threshold": max(rule.threshold for rule in rules)})

    def truth(self, images: Sequence["LabelledImage"], found: Assessment, min_dice: float | None) -> Truth:
        return Truth.of(self.numbers(images))

    def numbers(self, images: Sequence["LabelledImage"]) -> Indices:
        """[images, findings]: 1 where it is present, 0 where it is absent, and otherwise UNKNOWN."""
        return np.array(
            [[(each.findings or {}).get(label, UNKNOWN) for label in self.labels] for each in images], np.intp
        )

    def questions(self, guarantee: Guarantee) -> list[Question]:
        return [self._question(finding, guarantee) for finding in guarantee.findings]

    def completed(self, asked: Guarantee) -> Guarantee:
        refuse_promises(self, asked, "min_dice", "case_call", "max_missed_cases", "max_false_cases")
        return asked.model_copy(update={"findings": list(self.labels)})

    def promised(self, guarantee: Guarantee) -> list[str]:
        by_words: dict[str, list[str]] = {}
        for finding in guarantee.findings:
            for words in _promises(guarantee, finding, "it"):
                by_words.setdefault(words, []).append(finding)
        return [
            f"for {'each of ' if len(findings) > 1 else ''}{listed(findings, 100)}, {words}"
            for words, findings in by_words.items()
        ]

    def assumed_mix(self, guarantee: Guarantee, images: Sequence["LabelledImage"], units: Indices) -> dict[str, float]:
        """How often each is present, unless that was stated."""
        seen = {}
        for finding, truth in zip(self.labels, self.numbers(images).T, strict=True):
            known = truth != UNKNOWN
            seen[finding] = float(f"{class_mix(truth[known], units[known], 2)[1]:.4g}") if known.any() else 0
        return seen | guarantee.prevalence

    def caveats(self, guarantee: Guarantee) -> Iterator[str]:
        shares = {finding: guarantee.mix[finding] for finding in guarantee.findings if finding in guarantee.mix}
        rare = [
            name for name, share in shares.items() if share <= guarantee.max_error and name not in guarantee.max_miss
        ]
        common = [name for name, share in shares.items() if 1 - share <= guarantee.max_error]

        def with_shares(names: list[str]) -> str:
            return listed([f"{name} ({percent(shares[name])} of images)" for name in names], 100)

        if rare:
            yield (
                f'A model that said "always absent" would meet the promise for {with_shares(rare)}, so it does not '
                "show that any is found. --max-miss promises that few are answered as absent."
            )
        if common:
            yield f'A model that said "always present" would meet the promise for {with_shares(common)}.'

    @property
    def answers(self) -> tuple[str, ...]:
        return ABSENT, PRESENT

    def opinion(self, prediction: Prediction) -> str:
        """Only the findings that it answered."""
        return _as_text({each.label: each.present for each in prediction.findings if not each.abstain})

    def reading(self, verdict: NewVerdict, model: str) -> str | None:
        if verdict.label is None and verdict.findings is None:
            return None
        if verdict.label is not None or verdict.findings is None or verdict.findings.keys() != set(self.labels):
            raise RefusedError(
                f"A reading for {model} has no label. Its findings must give true, false or null for each of "
                f"{list(self.labels[:50])}, and for no other."
            )
        known = {label: present for label, present in verdict.findings.items() if present is not None}
        return _as_text(known) if known else None

    def as_verdict(self, text: str | None) -> Fields:
        if text is None:
            return {"label": None, "findings": None}
        known = json.loads(text)
        return {"label": None, "findings": {label: known.get(label) for label in self.labels}}

    def split(self, text: str | None) -> list[str | None]:
        known = json.loads(text or "{}")
        return [self.answers[known[label]] if label in known else None for label in self.labels]

    def join(self, answers: Sequence[str | None]) -> str | None:
        known = {label: answer == PRESENT for label, answer in zip(self.labels, answers, strict=True) if answer}
        return _as_text(known) if known else None

    def chosen(self, text: str) -> list[str]:
        return self._with(PRESENT, text)

    def left_open(self, text: str) -> list[str]:
        return self._with(None, text)

    def in_words(self, text: str) -> str:
        present, open_ones = self.chosen(text), self.left_open(text)
        if not open_ones:
            return listed(present, 100) or NO_FINDING
        return f"{listed(present, 100) or 'None present'}; undecided: {listed(open_ones, 100)}"

    @property
    def column_names(self) -> list[str]:
        return ["present", "undecided", *(f"probability_{label}" for label in self.labels)]

    def columns(self, prediction: Prediction) -> Fields:
        present = [each.label for each in prediction.findings if each.present and not each.abstain]
        undecided = [each.label for each in prediction.findings if each.abstain]
        probabilities = {f"probability_{each.label}": each.probability for each in prediction.findings}
        return {"present": "|".join(present), "undecided": "|".join(undecided), **probabilities}

    def _with(self, answer: str | None, text: str) -> list[str]:
        return [label for label, given in zip(self.labels, self.split(text), strict=True) if given == answer]

    def _rules(self, policy: Policy) -> Sequence[FindingRule]:
        return policy.findings or [FindingRule(threshold=policy.threshold)] * len(self.labels)

    def _question(self, finding: str, whole: Guarantee) -> Question:
        without = f"no {finding}"

        def its_own(rates: dict[str, float]) -> dict[str, float]:
            return {finding: rates[finding]} if finding in rates else {}

        changes = {name: its_own(getattr(whole, name)) for name in ("max_miss", "max_false", "prevalence")}
        changes["mix"] = {without: 1 - whole.mix[finding], finding: whole.mix[finding]} if finding in whole.mix else {}
        words = _promises(whole, finding, finding)
        return Question(
            self.labels.index(finding), (without, finding), whole.model_copy(update=changes), words, finding
        )


def _decided(mean: Floats, operating_points: Sequence[float]) -> tuple[Indices, Floats]:
    """Which are present, and the least confidence once the odds are scaled to be even at the operating point."""
    points = np.array(operating_points)
    for_it, against_it = mean * (1 - points), (1 - mean) * points
    return (mean >= points).astype(np.intp), np.minimum(for_it, against_it) / (for_it + against_it)


def _promises(guarantee: Guarantee, finding: str, called: str) -> list[str]:
    words = [f"at most {stated(guarantee.max_error)} of the answers on {called} are wrong"]
    if finding in guarantee.max_miss:
        words.append(
            f"at most {stated(guarantee.max_miss[finding])} of the images with {called} are answered as without"
        )
    if finding in guarantee.max_false:
        words.append(
            f"at most {stated(guarantee.max_false[finding])} of the answers that {called} is present are wrong"
        )
    return words


def _as_text(known: dict[str, bool]) -> str:
    """Equal findings give equal text."""
    return json.dumps(known, sort_keys=True, separators=(",", ":"))
