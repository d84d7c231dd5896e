"""One model put to the test: tuned on some cases, and given its threshold by the others."""

from dataclasses import dataclass, replace

import numpy as np

from demur.bundle import Bundle
from demur.bundle.certificate import Certificate, Provenance
from demur.calibration.measuring import assess_all, outcomes_of
from demur.calibration.request import Request
from demur.calibration.tuning import tune
from demur.datasets import ImageSet
from demur.datasets.splits import CalibrationSplit
from demur.predictor import Predictor
from demur.triage.advice import explain_failure
from demur.triage.assessment import Assessment
from demur.triage.certify import certify, uncertified_threshold
from demur.triage.policy import Flags
from demur.triage.promises import Outcomes, Target, has_large_groups


@dataclass(frozen=True)
class Trial:
    request: Request
    bundle: Bundle  # tuned, with no threshold yet
    predictor: Predictor
    target: Target
    noun: str  # for one independent unit
    tuning: Outcomes
    certifying: Outcomes
    assessment: Assessment  # of the certifying cases
    threshold: float | None

    @property
    def answered(self) -> Flags:
        return np.asarray(self.certifying.answered(np.array([self.threshold]))[0])

    @property
    def share_answered(self) -> float | None:
        return None if self.threshold is None else float(self.answered.mean())

    def why_it_failed(self) -> str:
        if not self.request.certify:
            return "No threshold meets the target even on these images. Loosen it, or improve the model."
        explanation = explain_failure(self.tuning, self.certifying, self.target, self.bundle.manifest.labels, self.noun)
        return f"{explanation}\nOr pass --no-guarantee for a threshold that is plainly marked as uncertified."

    def issue(self, provenance: Provenance) -> Bundle:
        """The model with its threshold and, unless none was asked for, its certificate."""
        policy = self.bundle.manifest.policy.model_copy(update={"threshold": self.threshold})
        bundle = self.bundle.with_manifest(policy=policy, provenance=provenance)
        if not self.request.certify:
            return bundle
        certificate = Certificate(
            guarantee=self.request.guarantee.model_copy(update={"attempts": len(provenance.attempts)}),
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
    bundle, tuning = tune(bundle, images, split.tuning, request)
    has_groups = images.has_groups(split.certifying)
    target = replace(Target.of(request.guarantee, labels), every_image=has_groups and has_large_groups(tuning))

    predictor = Predictor(bundle, trust_code=request.trust_code, options=request.options)
    found = assess_all(predictor, images, split.certifying, "Certifying")
    truth, units = images.class_numbers(labels)[split.certifying], images.units[split.certifying]
    certifying = outcomes_of(found, bundle.manifest.policy.score, truth, units)

    threshold = (certify if request.certify else uncertified_threshold)(tuning, certifying, target)
    noun = "patient" if has_groups else "distinct image"
    return Trial(request, bundle, predictor, target, noun, tuning, certifying, found, threshold)
