"""`demur evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from demur.cli import options as shared


def evaluate(
    model: shared.Model,
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for report.html, metrics.json and predictions.csv.")],
    split: Annotated[
        Literal["train", "val", "calibration", "test"] | None, Option(help="Default: what the model has not seen.")
    ] = None,
    galleries: Annotated[bool, Option(help="Off keeps the images out of the report.")] = True,
    samples: shared.Samples = None,
    threshold: shared.Threshold = None,
    frame: shared.Frame = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
) -> None:
    """Measure a model on labelled images, and write a report."""
    from demur import reports
    from demur.bundle import load_bundle
    from demur.datasets import ImageSet, read_cases
    from demur.datasets.splits import split_for_evaluation
    from demur.predictor import Predictor
    from demur.reports.verdict import judge

    bundle = load_bundle(model)
    images = ImageSet(read_cases(data, bundle.manifest.labels), bundle.manifest.preprocessing, frame=frame)
    indices, caveat = split_for_evaluation(images, bundle.arrays("splits"), split)
    predictor = Predictor(
        bundle, samples=samples, threshold=threshold, trust_code=trust_code, options=shared.sampler_options(device)
    )
    evaluation = reports.evaluate(predictor, images, indices, caveat)
    reports.write_report(evaluation, out, galleries=galleries)

    verdict = judge(evaluation.figures)
    print(verdict.headline, *verdict.sentences, f"Wrote {out / 'report.html'}.", sep="\n")
