"""One model put to the test: tuned on some images, and given its threshold by the others."""

from dataclasses import asdict, dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Flags, Indices
from demur.bundle import Bundle
from demur.bundle.certificate import Certificate, Provenance
from demur.calibration.cases import CaseTrial, labelled_cases
from demur.calibration.measuring import assess_all, outcomes_of, with_gaps
from demur.calibration.request import Request
from demur.certify.advice import explain_failure
from demur.certify.promises import Outcomes, Target, has_large_groups
from demur.certify.ranking import area_under_risk_coverage
from demur.certify.thresholds import certify, uncertified_threshold
from demur.datasets import ImageSet
from demur.datasets.splits import CalibrationSplit
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.schema import SCORES
from demur.triage.assessment import Assessment
from demur.triage.familiarity import learn_familiarity
from demur.triage.policy import Policy


@dataclass(frozen=True)
class Trial:
    request: Request
    bundle: Bundle  # tuned, with no threshold yet
    predictor: Predictor
    target: Target
    noun: str  # for one independent unit
    tuning: Outcomes
    certifying: Outcomes
    at_worst: Outcomes  # those, and the images of their sample that got no label
    assessment: Assessment  # of the certifying images
    threshold: float | None
    cases: CaseTrial | None = None

    @property
    def answered(self) -> Flags:
        return np.asarray(self.certifying.answered(np.array([self.threshold]))[0])

    @property
    def share_answered(self) -> float | None:
        return None if self.threshold is None else float(self.answered.mean())

    def shortfalls(self) -> list[str]:
        """Why it cannot be issued, if it cannot."""
        of_cases = list(self.cases.shortfalls()) if self.cases else []
        if self.threshold is not None:
            return of_cases
        if not self.request.certify:
            return ["No threshold meets the target even on these images. Loosen it, or improve the model."]
        explanation = explain_failure(self.tuning, self.at_worst, self.target, self.bundle.manifest.labels, self.noun)
        if self.cases is None:
            return [explanation, "Or pass --no-guarantee for a threshold that is plainly marked as uncertified."]
        subject = f"Single images are certified too, at --max-error {self.target.max_error:g}."
        return [*(of_cases or ["The call on cases would pass."]), subject, explanation]

    def issue(self, provenance: Provenance) -> Bundle:
        """The model with its threshold and, unless none was asked for, its certificate."""
        rule, counts = (self.cases.rule, self.cases.counts) if self.cases else (None, None)
        policy = self.bundle.manifest.policy.model_copy(update={"threshold": self.threshold, "cases": rule})
        bundle = self.bundle.with_manifest(policy=policy, provenance=provenance)
        if not self.request.certify:
            return bundle
        evidence = {"attempts": len(provenance.attempts), "certified_cases": counts}
        certificate = Certificate(
            guarantee=self.request.guarantee.model_copy(update=evidence),
            version="",
            probe=self.predictor.probe.norms,
            probe_outputs=self.predictor.probe.outputs,
            cases=len(self.certifying),
            answered=int(self.answered.sum()),
            errors=int((self.answered & self.certifying.wrong).sum()),
            abstained={
                "uncertain": int(policy.uncertain(self.certifying.scores).sum()),
                "unfamiliar": int((~self.certifying.familiar).sum()),
            },
            units=self.certifying.unit_count,
            number=provenance.number,
        )
        bundle = bundle.with_manifest(seal=certificate.seal)
        return bundle.with_manifest(certificate=certificate.model_copy(update={"version": bundle.manifest.version}))


def run_trial(bundle: Bundle, images: ImageSet, split: CalibrationSplit, request: Request) -> Trial:
    labels = bundle.manifest.labels
    bundle, tuning, found_in_tuning = _tune(bundle, images, split.tuning, request)
    has_groups = images.has_groups(split.certifying)
    target = replace(Target.of(request.guarantee, labels), every_image=has_groups and has_large_groups(tuning))

    predictor = Predictor(bundle, trust_code=request.trust_code, options=request.options)
    found = assess_all(predictor, images, split.certifying, "Certifying")
    truth, units = images.class_numbers(labels)[split.certifying], images.units[split.certifying]
    certifying = outcomes_of(found, bundle.manifest.policy.score, truth, units)
    at_worst = with_gaps(certifying, predictor, images, request.guarantee)

    choose_threshold = certify if request.certify else uncertified_threshold
    threshold = choose_threshold(tuning, at_worst, target)
    noun = "patient" if has_groups else "distinct image"
    cases = None
    if (label := request.guarantee.case_call) is not None:
        to_tune = labelled_cases(images, split.tuning, found_in_tuning, label, labels.index(label))
        to_certify = labelled_cases(images, split.certifying, found, label, labels.index(label))
        cases = CaseTrial.of(request.guarantee, to_tune, to_certify)
    return Trial(request, bundle, predictor, target, noun, tuning, certifying, at_worst, found, threshold, cases)


def _tune(bundle: Bundle, images: ImageSet, indices: Indices, request: Request) -> tuple[Bundle, Outcomes, Assessment]:
    """Fix all of the policy but its threshold: the familiarity check and the score.

    Returns that model, and what it does on the tuning images.
    """
    bundle = bundle.with_manifest(policy=Policy())
    predictor = Predictor(bundle, features=True, trust_code=request.trust_code, options=request.options)
    found = assess_all(predictor, images, indices, "Tuning")
    truth, units = images.class_numbers(bundle.manifest.labels)[indices], images.units[indices]

    known, limits, held_out_distance = learn_familiarity(found.features, found.sharpness, units, request.false_alarms)
    if request.allow_variation:
        features = np.concatenate([found.features, _features_when_changed(predictor, images, indices)])
        known, limits, distances = learn_familiarity(features, found.sharpness, np.tile(units, 2), request.false_alarms)
        held_out_distance = distances[: len(indices)]
    # Each image is judged by a fit that left it out, as a new one would be.
    found = replace(found, unfamiliar=Policy(familiarity=limits).unfamiliar(held_out_distance, found.sharpness))

    by_score = {score: outcomes_of(found, score, truth, units) for score in SCORES}
    score = request.score or min(SCORES, key=lambda name: _ranking_loss(by_score[name]))
    policy = Policy(score=score, familiarity=limits)
    return bundle.with_arrays("familiarity", asdict(known)).with_manifest(policy=policy), by_score[score], found


def _features_when_changed(predictor: Predictor, images: ImageSet, indices: Indices) -> NDArray[Any]:
    """Each image under one of the standard changes."""
    pairs = zip(indices, cycle(changed_versions(images.preprocessing).values()))
    pixels = (images.read(images.entries[index].source, changed) for index, changed in pairs)
    return np.concatenate([predictor.assess([each]).features for each in pixels])


def _ranking_loss(outcomes: Outcomes) -> float:
    familiar = outcomes.among(outcomes.familiar)
    return area_under_risk_coverage(familiar.scores, familiar.wrong)
