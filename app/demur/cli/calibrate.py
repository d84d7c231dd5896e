"""`demur calibrate`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from demur.cli import options as shared
from demur.cli.output import as_text
from demur.errors import DemurError
from demur.schema import Guarantee
from demur.wording import listed

log = logging.getLogger(__name__)

FOR_EACH = "A RATE alone is for each finding."
ScoreChoice = Literal["auto", "variance", "entropy", "mutual_information", "least_confidence"]


def _by_label(value: str, about: str) -> Any:
    return Option(metavar=f"LABEL={value}", help=f"{about} Repeatable. Default: as before; none drops that.")


def calibrate(
    model: shared.Model,
    data: shared.Data,
    max_error: Annotated[float, Option(help="The most of the answered images that may be wrong.")] = 0.01,
    confidence: Annotated[float, Option(help="How sure the certificate must be.")] = 0.95,
    max_miss: Annotated[
        list[str] | None, _by_label("RATE", f"The most of a class that may be answered as something else. {FOR_EACH}")
    ] = None,
    max_false: Annotated[
        list[str] | None, _by_label("RATE", f"The most of the answers that say LABEL that may be wrong. {FOR_EACH}")
    ] = None,
    prevalence: Annotated[list[str] | None, _by_label("SHARE", "How common a class will be in use.")] = None,
    min_dice: Annotated[
        float | None, Option(help="For a mask: the Dice below which an outline is wrong. Default: as before, or 0.9.")
    ] = None,
    case_call: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="Certify a call on each case: positive if it has such an image. Default: as before; none drops it.",
        ),
    ] = None,
    max_missed_cases: Annotated[
        float | None, Option(metavar="RATE", help="The most of the positive cases that may be called negative.")
    ] = None,
    max_false_cases: Annotated[
        float | None,
        Option(
            metavar="RATE", help="Let a clear case be positive with no look, in at most this share of negative ones."
        ),
    ] = None,
    no_guarantee: Annotated[
        bool, Option("--no-guarantee", help="With too few images: choose a threshold, and promise nothing.")
    ] = False,
    watch_only: Annotated[
        bool, Option("--watch-only", help="Keep an older certificate, and add the drift watch from the same DATA.")
    ] = False,
    score: Annotated[ScoreChoice, Option(help="auto takes the one that ranks the tuning images best.")] = "auto",
    false_alarms: Annotated[
        float, Option(min=0, max=0.5, help="The share of ordinary images that may be called unfamiliar.")
    ] = 0.01,
    allow_variation: Annotated[
        bool,
        Option("--allow-variation", help="Count mild changes of colour and light as familiar, if it trained on them."),
    ] = False,
    views: Annotated[
        str | None, Option(help="Spread the samples over views: flip, turn, both with a comma, or none.")
    ] = None,
    reduced_scale: Annotated[
        bool | None,
        Option(
            "--reduced-scale/--full-scale",
            help="Decode a JPEG at no more than the scale that the model needs, which is faster. Default: as before.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Write a new model folder instead of changing MODEL.")] = None,
    samples: shared.Samples = None,
    precision: shared.Precision = None,
    seed: Annotated[int, Option(hidden=True)] = 0,
    path_column: shared.PathColumn = None,
    label_column: shared.LabelColumn = None,
    group_column: shared.GroupColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    blank: shared.Blank = None,
    frame: shared.Frame = None,
    max_pixels: shared.MaxPixels = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Choose when to abstain, and certify the error rate of the rest."""
    from demur import calibration
    from demur.bundle import load_bundle, save_bundle
    from demur.bundle.engines import require_precision
    from demur.bundle.history import editions, retire_certificate
    from demur.calibration.int8 import drawbacks
    from demur.calibration.reference import with_late_reference
    from demur.calibration.summary import summarise
    from demur.predictor import Predictor

    destination = shared.destination(model, out, force)
    if seed:
        log.warning("--seed changes nothing: the split follows from the images' content.")
    table = shared.table_options(path_column, label_column, group_column, images, encoding, blank)
    stored = load_bundle(model)
    if watch_only:
        predictor = Predictor(stored, trust_code=trust_code, options=shared.sampler_options(device))
        save_bundle(
            with_late_reference(stored, predictor, shared.images_for(stored, data, table, frame, max_pixels)),
            destination,
        )
        print(f"Wrote {destination}, still version {stored.manifest.version}. It is now watched for drift.")
        return

    calibrations = editions(stored.manifest)
    earlier = [edition.certificate for edition in calibrations if edition.certificate]
    before = stored.manifest.certificate or (earlier[-1] if earlier else None)
    if min_dice is None and calibrations:
        min_dice = stored.manifest.min_dice or calibrations[-1].min_dice
    findings = stored.manifest.as_task().findings
    guarantee = Guarantee(
        max_error=max_error,
        confidence=confidence,
        max_miss=_rates("--max-miss", max_miss, before.guarantee.max_miss if before else {}, findings),
        max_false=_rates("--max-false", max_false, before.guarantee.max_false if before else {}, findings),
        prevalence=_rates("--prevalence", prevalence, before.guarantee.prevalence if before else {}),
        min_dice=min_dice,
    )
    asked = {"case_call": case_call, "max_missed_cases": max_missed_cases, "max_false_cases": max_false_cases}
    kept = before.guarantee if before and not no_guarantee else None
    request = calibration.Request(
        guarantee=guarantee.model_copy(update=_call_on_cases(asked, kept, stored.manifest.labels)),
        certify=not no_guarantee,
        score=None if score == "auto" else score,
        false_alarms=false_alarms,
        allow_variation=allow_variation,
        data=shared.name_of(data),
        trust_code=trust_code,
        options=shared.sampler_options(device),
    )
    bundle = retire_certificate(stored).with_overrides(samples=samples, precision=precision, views=_views(views))
    require_precision(bundle, request.options)  # before the images are read
    if reduced_scale is not None:
        preprocessing = bundle.manifest.preprocessing.model_copy(update={"reduced_scale": reduced_scale})
        bundle = bundle.with_manifest(preprocessing=preprocessing)
    result = calibration.calibrate(bundle, shared.images_for(bundle, data, table, frame, max_pixels), request)
    save_bundle(result.bundle, destination)

    print(*map(as_text, summarise(result)), sep="\n")
    if result.precisions:
        lower = bundle.manifest.precision
        for drawback in drawbacks(result.precisions[lower], result.precisions["float32"], lower):
            log.warning("%s To go without it, calibrate with --precision float32.", drawback)
    print(f"Wrote {destination}, version {result.bundle.manifest.version}.")
    if before and stored.manifest.certificate:
        was = listed(stored.manifest.as_task().promised(before.guarantee))
        print(f"It replaces version {before.version}, under which {was}. `demur rollback` returns to that.")


def _rates(flag: str, given: list[str] | None, before: dict[str, float], each: Sequence[str] = ()) -> dict[str, float]:
    """A promise is never dropped by leaving its flag out. A rate with no label is for the rest of `each`."""
    if given == ["none"]:
        return {}
    rates: dict[str, float] = {}
    for text in given or []:
        label, value = ("", text) if each and "=" not in text else shared.pair(text, flag, "LABEL=RATE")
        if label in rates:
            raise DemurError(f"{flag} names {label or 'each finding'!r} twice.")
        try:
            rates[label] = float(value)
        except ValueError:
            raise DemurError(f"{flag} takes a number such as 0.01, not {value!r}.") from None
    if "" in rates:
        rates = dict.fromkeys(each, rates.pop("")) | rates
    if rates and flag == "--prevalence":
        return rates  # a mix is replaced whole
    for label in before.keys() - rates.keys():
        log.info("Keeping %s %s=%g from the last certificate. `%s none` drops it.", flag, label, before[label], flag)
    return before | rates


def _call_on_cases(asked: dict[str, Any], before: Guarantee | None, labels: Sequence[str]) -> dict[str, Any]:
    """Naming the label states the call anew. Otherwise the last one is kept, with any rate that is given."""
    if asked["case_call"] == "" or (asked["case_call"] == "none" and "none" not in labels):
        return asked | {"case_call": None}
    if asked["case_call"] is not None or before is None or before.case_call is None:
        return asked
    log.info("Keeping --case-call %s from the last certificate. `--case-call none` drops it.", before.case_call)
    return {name: getattr(before, name) if value is None else value for name, value in asked.items()}


def _views(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [] if text == "none" else sorted(set(shared.comma_list(text)))
