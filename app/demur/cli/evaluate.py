"""`demur evaluate`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from demur.cli import options as shared
from demur.cli.output import as_text

EXIT_CODES = {"kept": 0, "broken": 3, "inconclusive": 4, "uncertified": 4}  # 1 is a failure, and 2 a wrong flag


def evaluate(
    model: shared.Model,
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for report.html, metrics.json and the tables.")],
    split: Annotated[
        Literal["train", "val", "calibration", "test"] | None, Option(help="Default: what the model has not seen.")
    ] = None,
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this model, on the same images.")] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN,...", help="Show each subgroup of these columns of the table.")
    ] = None,
    galleries: Annotated[bool, Option(help="Off keeps the images out of the report.")] = True,
    require_kept: Annotated[
        bool, Option("--require-kept", help="Exit with 3 if a promise is shown broken, and 4 unless all are kept.")
    ] = False,
    changed_images: Annotated[int, Option(min=0, help="How many images to try under each standard change.")] = 200,
    samples: shared.Samples = None,
    threshold: shared.Threshold = None,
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
) -> None:
    """Measure a model on labelled images, and write a report."""
    from demur import reports
    from demur.bundle import load_bundle
    from demur.datasets.record import Record
    from demur.datasets.splits import split_for_evaluation
    from demur.predictor import Predictor
    from demur.reports.summary import summarise

    bundle = load_bundle(model)
    table = shared.table_options(path_column, label_column, group_column, images, encoding, blank)
    table = replace(table, subgroup_columns=shared.comma_list(by) if by else ())
    options = shared.sampler_options(device)
    predictor = Predictor(bundle, samples=samples, threshold=threshold, trust_code=trust_code, options=options)
    other = Predictor(against, trust_code=trust_code, options=options) if against else None
    if other:
        predictor.task.require_like(predictor.name, other.task, other.name)
    labelled = shared.images_for(bundle, data, table, frame, max_pixels)
    parts = split_for_evaluation(labelled, Record(bundle.arrays("splits")), split)
    evaluation = reports.evaluate(
        predictor, labelled, parts.chosen, left_out=parts.left_out, changed_images=changed_images, against=other
    )
    reports.write_report(evaluation, out, galleries=galleries, data_name="/".join(data.resolve().parts[-2:]))

    summary = summarise(evaluation)
    print(*map(as_text, [summary.headline, *summary.sentences]), f"Wrote {out / 'report.html'}.", sep="\n")
    if require_kept:
        raise Exit(EXIT_CODES[summary.outcome])
