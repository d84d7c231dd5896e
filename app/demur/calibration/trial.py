"""One model put to the test: tuned on some images, and given its thresholds by the others."""

from dataclasses import dataclass, replace

import numpy as np

from demur.bundle import Bundle
from demur.bundle.certificate import Certificate, Counts, Provenance
from demur.calibration.cases import CaseTrial, labelled_cases
from demur.calibration.measuring import Marked, assess_gaps, mark_all, with_gaps
from demur.calibration.request import Request
from demur.calibration.tuning import tune
from demur.certify.advice import explain_briefly, explain_failure, least_units
from demur.certify.promises import has_large_groups
from demur.certify.questions import QuestionTrial, target_for
from demur.datasets import ImageSet
from demur.datasets.splits import CalibrationSplit
from demur.predictor import Predictor
from demur.schema import Guarantee, Reason
from demur.triage.assessment import Assessment
from demur.triage.policy import Policy
from demur.wording import counted, percent, stated


@dataclass(frozen=True)
class Trial:
    request: Request
    bundle: Bundle  # tuned, with no threshold yet
    predictor: Predictor
    noun: str  # for one independent unit
    tuning_images: int
    marked: Marked  # the certifying images
    questions: list[QuestionTrial]
    cases: CaseTrial | None = None

    @property
    def passed(self) -> list[QuestionTrial]:
        return [each for each in self.questions if each.threshold is not None]

    @property
    def policy(self) -> Policy:
        tuned = self.bundle.manifest.policy.model_copy(update={"cases": self.cases.rule if self.cases else None})
        return self.predictor.task.with_thresholds(tuned, [each.result for each in self.questions])

    @property
    def assessment(self) -> Assessment:
        """Of the certifying images, at the thresholds that passed."""
        return self.marked.found.under(self.policy)

    @property
    def guarantee(self) -> Guarantee:
        covered = [each.question.finding for each in self.passed if each.question.finding]
        counts = self.cases.counts if self.cases else None
        return self.request.guarantee.model_copy(update={"findings": covered, "certified_cases": counts})

    @property
    def share_answered(self) -> float | None:
        return float(self.assessment.questions_answered.mean()) if self.passed else None

    def shortfalls(self) -> list[str]:
        """Why it cannot be issued, if it cannot."""
        of_cases = list(self.cases.shortfalls()) if self.cases else []
        if self.passed:
            return of_cases
        explanations = self.explanations()
        if self.predictor.task.findings:
            explanations.insert(0, "No finding gets a threshold.")
        if not self.request.certify:
            return explanations
        if self.cases is None:
            return [*explanations, "Or pass --no-guarantee for a threshold that is plainly marked as uncertified."]
        subject = f"The promise on single images, --max-error {self.request.guarantee.max_error:g}, must hold too."
        return [
            *(of_cases or ["Nothing is certified, though the call on cases alone would pass."]),
            subject,
            *explanations,
        ]

    def explanations(self) -> list[str]:
        """Why some questions got no threshold."""
        failed = [each for each in self.questions if each.threshold is None]
        lines = [self._explain(each) for each in failed]
        if self.request.certify and failed and len(self.questions) > 1:
            target, units = failed[0].target, len(np.unique(self.marked.units))
            least = least_units(target.max_error, target.confidence, every_image=target.every_image)
            lines.append(
                f"For all to hold together, each is tested with {percent(target.confidence)} confidence. "
                f"Then {stated(target.max_error)} takes at least {counted(least, self.noun)} with no error, "
                f"and there are {units:,}."
            )
        return lines

    def _explain(self, failed: QuestionTrial) -> str:
        finding = failed.question.finding
        if failed.too_few:
            why = failed.too_few
        elif not self.request.certify:
            why = "No threshold meets the target even on these images. Loosen it, or improve the model."
        else:
            explain = explain_briefly if finding else explain_failure
            why = explain(failed.tuning, failed.at_worst, failed.target, failed.question.classes, self.noun)
        return f"  {finding}: {why}" if finding else why

    def issue(self, provenance: Provenance) -> Bundle:
        """The model with its thresholds and, unless none was asked for, its certificate."""
        bundle = self.bundle.with_manifest(policy=self.policy, provenance=provenance)
        if not self.request.certify:
            return bundle
        found = self.assessment
        abstained: dict[Reason, int] = {
            "uncertain": int(found.uncertain.sum()),
            "unfamiliar": int(found.unfamiliar.sum()),
        }
        if found.uncertified.any():
            abstained["uncertified"] = len(found.said)
        certificate = Certificate(
            guarantee=self.guarantee.model_copy(update={"attempts": len(provenance.attempts)}),
            version="",
            probe=self.predictor.probe.norms,
            probe_outputs=self.predictor.probe.outputs,
            cases=len(found.said),
            answered=int(found.answered.sum()),
            errors=int((found.answered & self.marked.wrong.any(1)).sum()),
            abstained=abstained,
            units=len(np.unique(self.marked.units)),
            number=provenance.number,
            findings={
                each.question.finding: Counts(
                    images=len(each.certifying), answered=int(each.answered.sum()), errors=each.errors
                )
                for each in self.passed
                if each.question.finding
            },
        )
        bundle = bundle.with_manifest(seal=certificate.seal)
        return bundle.with_manifest(certificate=certificate.model_copy(update={"version": bundle.manifest.version}))


def run_trial(bundle: Bundle, images: ImageSet, split: CalibrationSplit, request: Request) -> Trial:
    task, guarantee = bundle.manifest.as_task(), request.guarantee
    questions = task.questions(guarantee)
    targets = {question.number: target_for(question, among=len(questions)) for question in questions}
    bundle, in_tuning = tune(bundle, images, split, request, targets)

    predictor = Predictor(bundle, trust_code=request.trust_code, options=request.options)
    marked = mark_all(predictor, images, split.certifying, "Certifying", guarantee.min_dice)
    gaps, score = assess_gaps(predictor, images), bundle.manifest.policy.score
    has_groups = images.has_groups(split.certifying)
    noun = "patient" if has_groups else "distinct image"

    trials, marked_at_worst = [], marked.at_worst(images.at(split.certifying))
    for question in questions:
        tuning, certifying = (each.outcomes(question.number, score) for each in (in_tuning, marked))
        target = replace(targets[question.number], every_image=has_groups and has_large_groups(tuning))
        at_worst = with_gaps(marked_at_worst.outcomes(question.number, score), gaps, question, score)
        trial = QuestionTrial(question, target, tuning, certifying, at_worst)
        trials.append(trial.run(least_positives=task.least_positives, noun=noun, promises_nothing=not request.certify))

    cases = None
    if (label := guarantee.case_call) is not None:
        to_tune = labelled_cases(images, split.tuning, in_tuning.found, label, task.labels.index(label))
        to_certify = labelled_cases(images, split.certifying, marked.found, label, task.labels.index(label))
        cases = CaseTrial.of(guarantee, to_tune, to_certify)
    return Trial(request, bundle, predictor, noun, len(split.tuning), marked, trials, cases)
