"""The steps of a calibration, in order. Nothing here writes to the model's folder."""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from demur.bundle import Bundle
from demur.bundle.certificate import Provenance
from demur.bundle.history import number_of, retire_certificate
from demur.calibration import int8
from demur.calibration.attempts import note_attempt
from demur.calibration.reference import with_reference
from demur.calibration.request import Request, assumed_mix, check_guarantee
from demur.calibration.trial import Trial, run_trial
from demur.datasets import ImageSet
from demur.datasets.dividing import in_hash_order
from demur.datasets.record import Record
from demur.datasets.splits import CalibrationSplit, split_for_calibration
from demur.errors import CertificationError
from demur.triage.advice import least_cases
from demur.triage.promises import class_mix
from demur.wording import counted, listed, percent, stated

log = logging.getLogger(__name__)

MIN_TUNING_IMAGES, MIN_TUNING_UNITS = 10, 2  # below which familiarity cannot be fitted


@dataclass(frozen=True)
class Calibration:
    bundle: Bundle
    trial: Trial
    precisions: dict[str, int8.Showing]  # for int8: itself and float32


def calibrate(bundle: Bundle, images: ImageSet, request: Request) -> Calibration:
    """Tuning cases fix everything but the threshold. Separate cases then certify one."""
    check_guarantee(request.guarantee, bundle.manifest.labels)
    bundle = retire_certificate(bundle)
    record = Record(bundle.arrays("splits"))
    split = split_for_calibration(images, record)
    # One image may have to stand for its patient, so their order must not be the user's.
    split = replace(
        split, tuning=in_hash_order(images, split.tuning), certifying=in_hash_order(images, split.certifying)
    )
    _check_sizes(images, split, request)
    request = _with_assumptions(request, bundle, images, split)

    is_int8 = bundle.manifest.precision == "int8"
    bundle = int8.quantised(bundle, images, split.tuning, request) if is_int8 else bundle.without("int8")
    provenance = _provenance(bundle, images, split, request)
    for caveat in provenance.caveats:
        log.warning("%s", caveat)

    trial = run_trial(bundle, images, split, request)
    if trial.threshold is None:
        raise CertificationError(trial.why_it_failed())
    precisions = _beside_float32(trial, images, split, request) if is_int8 else {}

    own = np.setdiff1d(split.certifying, split.borrowed)
    record = record.adding(images, {"val": split.tuning, "calibration": own, "borrowed": split.borrowed})
    bundle = trial.issue(provenance).with_arrays("splits", record.arrays)
    if request.certify:
        bundle = with_reference(bundle, images, split.certifying, trial.assessment)
    return Calibration(bundle, trial, precisions)


def _check_sizes(images: ImageSet, split: CalibrationSplit, request: Request) -> None:
    unreadable = len(images.unreadable)
    if images.too_many_unreadable(len(split.tuning) + len(split.certifying), ignoring=("train", "test")):
        raise CertificationError(
            f"{unreadable:,} of {unreadable + len(images):,} files could not be read, so the rest may not be a fair "
            "sample. Mend or remove them; the causes are listed above."
        )
    tuning, certifying = (len(np.unique(images.units[part])) for part in (split.tuning, split.certifying))
    if tuning < MIN_TUNING_UNITS or len(split.tuning) < MIN_TUNING_IMAGES:
        noun = "patient" if images.has_groups(split.certifying) else "distinct image"
        least = least_cases(request.guarantee.max_error, request.guarantee.confidence)
        raise CertificationError(
            f"Too few independent cases: {counted(tuning, noun)} to tune on and {certifying:,} to certify with. The "
            f"target takes at least {counted(least, noun)} with no error, and half as many again for tuning."
        )


def _with_assumptions(request: Request, bundle: Bundle, images: ImageSet, split: CalibrationSplit) -> Request:
    """Complete the guarantee with what it takes for granted: the mix of classes, the frame and the unit."""
    labels, units = bundle.manifest.labels, images.units[split.certifying]
    seen = class_mix(images.class_numbers(labels)[split.certifying], units, len(labels))
    assumed = {
        "mix": assumed_mix(request.guarantee, labels, seen) if request.certify or request.guarantee.prevalence else {},
        "frame": images.frame or 0,
        "per_group": images.has_groups(split.certifying) and len(np.unique(units)) < len(units),
    }
    return replace(request, guarantee=request.guarantee.model_copy(update=assumed))


def _provenance(bundle: Bundle, images: ImageSet, split: CalibrationSplit, request: Request) -> Provenance:
    manifest, guarantee = bundle.manifest, request.guarantee
    model = manifest.replace(policy={}, files={"weights": manifest.files["weights"]}).version
    settings: list[object] = [
        model,
        guarantee.model_dump(mode="json"),
        request.score,
        request.false_alarms,
        request.certify,
        request.allow_variation,
    ]
    used = np.concatenate([split.tuning, split.certifying])
    settings += [
        images.fingerprints[used].tolist(),
        len(np.unique(images.units[used])),
        images.labels[used].tolist(),
    ]  # other labels or patients are another look
    attempts = note_attempt(settings, images.fingerprints_as_remembered[split.certifying], manifest.history)

    caveats = []
    if len(split.borrowed):
        caveats.append(
            "A share of val certifies. If val picked this checkpoint, the guarantee is too hopeful: "
            "give a calibration part that had no say in training."
        )
    if len(attempts) > 1 and request.certify:
        risk = 1 - guarantee.confidence
        caveats.append(
            f"This is attempt {len(attempts)} on these images, and the confidence was not spent across attempts. "
            f"The chance that any of them certifies falsely is up to {percent(min(1, len(attempts) * risk))}, "
            f"not {stated(round(risk, 9))}. Fresh images start the count again."
        )
    never = [label for label, share in guarantee.mix.items() if not share and label in images.labels[split.certifying]]
    if never:
        caveats.append(
            f"It assumes that {listed(never)} never occurs, so the certifying images of that count for nothing."
        )
    caveats += images.caveats()
    if images.unreadable:
        caveats.append(
            f"{counted(len(images.unreadable), 'file')} could not be read. The guarantee does not cover such files."
        )
    return Provenance(
        number=1 + max(map(number_of, manifest.history), default=0),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        data=request.data,
        unreadable=len(images.unreadable),
        caveats=tuple(caveats),
        attempts=attempts,
    )


def _beside_float32(
    trial: Trial, images: ImageSet, split: CalibrationSplit, request: Request
) -> dict[str, int8.Showing]:
    on_cpu = replace(request, options=replace(request.options, device="cpu"))
    trials = {"int8": trial, "float32": run_trial(trial.bundle.without_int8(), images, split, on_cpu)}
    times = int8.milliseconds([each.predictor for each in trials.values()], images.pixels(split.tuning[:1]))
    return {
        precision: int8.Showing(time, 1 - each.certifying.wrong.mean(), each.share_answered)
        for (precision, each), time in zip(trials.items(), times, strict=True)
    }
