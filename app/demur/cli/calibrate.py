"""`demur calibrate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from demur.cli import options as shared
from demur.errors import DemurError
from demur.schema import Guarantee

ScoreChoice = Literal["auto", "variance", "entropy", "mutual_information", "least_confidence"]


def calibrate(
    model: shared.Model,
    data: shared.Data,
    max_error: Annotated[float, Option(help="The most of the answered cases that may be wrong.")] = 0.01,
    confidence: Annotated[float, Option(help="How sure the certificate must be.")] = 0.95,
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="LABEL=RATE", help="The most of a class that may be answered as something else. Repeatable."),
    ] = None,
    score: Annotated[ScoreChoice, Option(help="auto takes the one that ranks the tuning cases best.")] = "auto",
    false_alarms: Annotated[
        float, Option(min=0, max=0.5, help="The share of ordinary images that may be called unfamiliar.")
    ] = 0.01,
    out: Annotated[Path | None, Option(help="Write a new model folder instead of changing MODEL.")] = None,
    samples: shared.Samples = None,
    precision: shared.Precision = None,
    seed: shared.Seed = 0,
    frame: shared.Frame = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Choose when to abstain, and certify the error rate of the rest."""
    from demur import calibration
    from demur.bundle import is_bundled, load_bundle, locate, save_bundle
    from demur.datasets import ImageSet, read_cases

    folder = locate(model)
    if out is None and is_bundled(folder):
        raise DemurError(f"{model} comes with Demur and stays as it is. Pass --out DIR for the calibrated copy.")
    if out is not None and out.resolve() != folder.resolve():
        shared.require_free(out, force)
    misses = dict(shared.pair(text, "--max-miss", "LABEL=RATE") for text in max_miss or [])
    guarantee = Guarantee.model_validate({"max_error": max_error, "confidence": confidence, "max_miss": misses})

    overrides = {"samples": samples, "precision": precision}
    bundle = load_bundle(folder).with_manifest(
        **{name: value for name, value in overrides.items() if value is not None}
    )
    result = calibration.calibrate(
        bundle,
        ImageSet(read_cases(data, bundle.manifest.labels), bundle.manifest.preprocessing, frame=frame),
        guarantee,
        score=None if score == "auto" else score,
        false_alarms=false_alarms,
        seed=seed,
        trust_code=trust_code,
        options=shared.sampler_options(device),
    )
    save_bundle(result.bundle, out or folder)

    certificate, policy = result.certificate, result.bundle.manifest.policy
    print(
        f"Certified: with {confidence * 100:g}% confidence, at most {max_error * 100:g}% of answered cases are wrong."
    )
    for label, rate in guarantee.max_miss.items():
        print(f"  And at most {rate * 100:g}% of {label} cases are answered as something else.")
    if certificate.guarantee.per_group:
        print("  A case is one image of one group, so each group counts equally, however many images it has.")
    print(f"  It abstains when {policy.score} is above {policy.threshold:.4g}, or the image is unfamiliar.")
    print(
        f"  Tuned on {result.tuning_cases} cases. Of {certificate.cases} others it answered {certificate.answered} "
        f"({certificate.answered / certificate.cases:.1%}), {certificate.errors} of them wrongly."
    )
    print(f"Wrote {out or folder}, version {certificate.version}.")
