"""Labelled images -> an abstain policy and its certificate."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from demur.bundle import Bundle, Certificate
from demur.datasets import ImageSet
from demur.datasets.image_set import Indices
from demur.datasets.splits import one_per_unit, split_for_calibration
from demur.errors import CertificationError, InferenceError
from demur.predictor import BATCH_SIZE, Predictor
from demur.progress import track
from demur.runtime.options import SamplerOptions
from demur.schema import SCORES, Guarantee, Score
from demur.triage.advice import explain_failure, least_cases
from demur.triage.assessment import Assessment
from demur.triage.certify import Outcomes, Target, certify
from demur.triage.familiarity import FOLDS, learn_familiarity
from demur.triage.policy import Policy
from demur.triage.ranking import area_under_risk_coverage

log = logging.getLogger(__name__)

DEFAULT_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Calibration:
    bundle: Bundle
    certificate: Certificate
    tuning_cases: int


def calibrate(
    bundle: Bundle,
    images: ImageSet,
    guarantee: Guarantee,
    *,
    score: Score | None = None,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    seed: int = 0,
    trust_code: bool = False,
    options: SamplerOptions | None = None,
) -> Calibration:
    """Tuning cases fix everything but the threshold. Separate cases then certify one. Nothing is written."""
    labels, record = bundle.manifest.labels, bundle.arrays("splits")
    target = _target(guarantee, labels)
    tuning, certifying = split_for_calibration(images, record, seed)
    lone_tuning, lone_certifying = (np.isin(part, one_per_unit(images, part, seed)) for part in (tuning, certifying))
    _check_sizes(int(lone_tuning.sum()), images.labels[certifying[lone_certifying]], labels, target)
    truth = images.class_numbers(labels)

    bundle = bundle.with_manifest(certificate=None)
    tuned = _assess(Predictor(bundle, features=True, trust_code=trust_code, options=options), images, tuning, "Tuning")
    known, limits, held_out = learn_familiarity(tuned.features, tuned.sharpness, images.units[tuning], false_alarms)
    tuned = replace(tuned, unfamiliar=Policy(familiarity=limits).unfamiliar(held_out, tuned.sharpness))
    candidates = {name: _outcomes(tuned, name, truth[tuning]).among(lone_tuning) for name in SCORES}
    score = score or min(SCORES, key=lambda name: _ranking_loss(candidates[name]))
    policy = Policy(score=score, familiarity=limits)
    bundle = bundle.with_arrays("familiarity", asdict(known)).with_manifest(policy=policy)

    predictor = Predictor(bundle, trust_code=trust_code, options=options)
    every = _outcomes(_assess(predictor, images, certifying, "Certifying"), score, truth[certifying])
    evidence = every.among(lone_certifying)
    threshold = certify(candidates[score], evidence, target, every)
    if threshold is None:
        raise CertificationError(explain_failure(candidates[score], evidence, target, labels))

    policy = policy.model_copy(update={"threshold": threshold})
    bundle = bundle.with_manifest(policy=policy)
    [answered] = evidence.answered(np.array([threshold]))
    grouped = not lone_certifying.all() and any(images.cases[index].group for index in certifying)
    certificate = Certificate(
        guarantee=guarantee.model_copy(update={"per_group": grouped}),
        version=bundle.manifest.version,
        probe=predictor.probe.norms,
        probe_outputs=predictor.probe.outputs,
        cases=len(evidence),
        answered=int(answered.sum()),
        errors=int((answered & evidence.wrong).sum()),
        abstained={
            "uncertain": int(policy.uncertain(evidence.scores).sum()),
            "unfamiliar": int((~evidence.familiar).sum()),
        },
    )
    for part, used in (("val", tuning), ("calibration", certifying)):
        record[part] = np.union1d(record.get(part, images.fingerprints[:0]), images.marks[used])
    bundle = bundle.with_manifest(certificate=certificate).with_arrays("splits", record)
    return Calibration(bundle, certificate, len(tuning))


def assess_in_batches(
    predictor: Predictor, images: ImageSet, indices: Indices, description: str
) -> Iterator[tuple[Indices, Assessment]]:
    for start in track(range(0, len(indices), BATCH_SIZE), description):
        batch = indices[start : start + BATCH_SIZE]
        assessment = predictor.assess(images.pixels(batch))
        if not assessment.sound.all():
            raise InferenceError(
                f"The network returns NaN for {images.cases[batch[assessment.sound.argmin()]].name!r}."
            )
        yield batch, assessment


def _assess(predictor: Predictor, images: ImageSet, indices: Indices, description: str) -> Assessment:
    return Assessment.join(part for _, part in assess_in_batches(predictor, images, indices, description))


def _target(guarantee: Guarantee, labels: tuple[str, ...]) -> Target:
    if unknown := [label for label in guarantee.max_miss if label not in labels]:
        raise CertificationError(f"--max-miss names {unknown}, but the model's labels are {list(labels)}.")
    if not all(0 < rate < 1 for rate in (guarantee.max_error, guarantee.confidence, *guarantee.max_miss.values())):
        raise CertificationError("Rates and the confidence lie between 0 and 1. For 1%, give 0.01.")
    misses: Mapping[int, float] = {labels.index(label): rate for label, rate in guarantee.max_miss.items()}
    return Target(guarantee.max_error, guarantee.confidence, misses)


def _outcomes(found: Assessment, score: Score, truth: Indices) -> Outcomes:
    return Outcomes(found.scores[score], ~found.unfamiliar, found.mean.argmax(1) != truth, truth)


def _ranking_loss(outcomes: Outcomes) -> float:
    familiar = outcomes.among(outcomes.familiar)
    return area_under_risk_coverage(familiar.scores, familiar.wrong)


def _check_sizes(tuning: int, certifying: Collection[str], labels: tuple[str, ...], target: Target) -> None:
    if tuning < FOLDS:
        needed = least_cases(target.max_error, target.confidence)
        raise CertificationError(
            f"Too few independent cases: {tuning} to tune on and {len(certifying)} to certify with. The target takes "
            f"at least {needed} answered cases with no error, and half as many again for tuning."
        )
    if absent := sorted(set(labels) - set(certifying)):
        log.warning("No certifying case is of %s, so the guarantee says nothing about such images.", absent[:10])
