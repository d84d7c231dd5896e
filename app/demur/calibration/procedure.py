"""The steps of a calibration, in order. Nothing here writes to the model's folder."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from demur.bundle import Bundle
from demur.bundle.history import retire_certificate
from demur.calibration import int8
from demur.calibration.cases import check_cases
from demur.calibration.provenance import provenance_of
from demur.calibration.reference import with_reference
from demur.calibration.request import Request, check_case_call, check_guarantee
from demur.calibration.trial import Trial, run_trial
from demur.certify.advice import MEANWHILE, new_units_needed
from demur.datasets import ImageSet
from demur.datasets.record import Record
from demur.datasets.splits import CalibrationSplit, in_hash_order, split_for_calibration
from demur.errors import CertificationError, DataError
from demur.wording import counted

log = logging.getLogger(__name__)

MIN_TUNING_IMAGES, MIN_TUNING_UNITS = 10, 2  # below which familiarity cannot be fitted


@dataclass(frozen=True)
class Calibration:
    bundle: Bundle
    trial: Trial
    precisions: dict[str, int8.Showing]  # for a lower precision: itself, then float32


def calibrate(bundle: Bundle, images: ImageSet, request: Request) -> Calibration:
    """Tuning images fix everything but the threshold. Separate ones then certify one."""
    task = bundle.manifest.as_task()
    check_guarantee(request.guarantee, task.labels)
    request = replace(request, guarantee=task.completed(request.guarantee))
    if request.score:
        task.require_score(request.score)
    check_case_call(request)
    bundle = retire_certificate(bundle)
    record = Record(bundle.arrays("splits"))
    try:
        split = split_for_calibration(images, record)
    except DataError as error:
        raise DataError(f"{error} {_what_it_takes(images, request, in_hand=0)}") from None
    # One image may have to stand for its patient, so their order must not be the user's.
    split = replace(
        split, tuning=in_hash_order(images, split.tuning), certifying=in_hash_order(images, split.certifying)
    )
    if request.guarantee.case_call is not None:
        check_cases(images, split, request.guarantee)
    _check_sizes(images, split, request)
    request = _with_assumptions(request, bundle, images, split)

    is_int8 = bundle.manifest.precision == "int8"
    bundle = int8.quantised(bundle, images, split.tuning, request) if is_int8 else bundle.without("int8")
    provenance = provenance_of(bundle.manifest, images, split, request)
    for caveat in provenance.caveats:
        log.warning("%s", caveat)

    trial = run_trial(bundle, images, split, request)
    if shortfalls := trial.shortfalls():
        raise CertificationError("\n".join(shortfalls))
    if request.certify:
        of_the_result = tuple(task.caveats(trial.guarantee))
        for caveat in of_the_result:
            log.warning("%s", caveat)
        provenance = provenance.model_copy(update={"caveats": provenance.caveats + of_the_result})
    precisions = _beside_float32(trial, images, split, request) if bundle.manifest.precision != "float32" else {}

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
        raise CertificationError(
            f"Too little independent data: {counted(tuning, noun)} to tune on and {certifying:,} to certify with. "
            + _what_it_takes(images, request, in_hand=tuning + certifying)
        )


def _what_it_takes(images: ImageSet, request: Request, *, in_hand: int) -> str:
    noun = "patient" if images.has_groups(np.arange(len(images))) else "image"
    guarantee = request.guarantee
    return f"{new_units_needed(guarantee.max_error, guarantee.confidence, noun, in_hand=in_hand)} {MEANWHILE}"


def _with_assumptions(request: Request, bundle: Bundle, images: ImageSet, split: CalibrationSplit) -> Request:
    """Complete the guarantee with what it takes for granted: the mix of classes, the frame and the unit."""
    task, guarantee, units = bundle.manifest.as_task(), request.guarantee, images.units[split.certifying]
    needs_a_mix = request.certify or guarantee.prevalence
    assumed = {
        "mix": task.assumed_mix(guarantee, images.at(split.certifying), units) if needs_a_mix else {},
        "frame": images.frame or 0,
        "per_group": images.has_groups(split.certifying) and len(np.unique(units)) < len(units),
    }
    return replace(request, guarantee=request.guarantee.model_copy(update=assumed))


def _beside_float32(
    trial: Trial, images: ImageSet, split: CalibrationSplit, request: Request
) -> dict[str, int8.Showing]:
    lower, exact = trial.bundle.manifest.precision, trial.bundle.without("int8").with_manifest(precision="float32")
    if lower == "int8":  # so that both are timed on the CPU
        request = replace(request, options=replace(request.options, device="cpu"))
    trials = {lower: trial, "float32": run_trial(exact, images, split, request)}
    times = int8.milliseconds([each.predictor for each in trials.values()], images.pixels(split.tuning[:1]))
    return {
        precision: int8.Showing(time, 1 - each.marked.wrong[each.marked.known].mean(), each.share_answered)
        for (precision, each), time in zip(trials.items(), times, strict=True)
    }
