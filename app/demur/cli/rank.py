"""`demur rank`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli import options as shared
from demur.cli.output import Format, Row, choose_format, write_rows
from demur.errors import DataError, DemurError
from demur.schema import Score

log = logging.getLogger(__name__)


def rank(
    model: shared.Model,
    paths: shared.Paths,
    top: Annotated[int, Option(min=1, help="How many images to list.")] = 20,
    score: Annotated[Score, Option(help="What to rank by.")] = "mutual_information",
    out: Annotated[Path | None, Option(help="A .csv or .jsonl file to write.")] = None,
    kind: Annotated[Format | None, Option("--format", help="Default: by --out, or a table.")] = None,
    frame: shared.Frame = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
) -> None:
    """List the unlabelled images that are most worth labelling."""
    from demur.images.files import find_images, printable
    from demur.predictor import Predictor
    from demur.progress import track

    kind, files = choose_format(kind, out), find_images(paths)
    predictor = Predictor(model, trust_code=trust_code, options=shared.sampler_options(device))
    rows: list[Row] = []
    for result, file in zip(predictor.predict_many(track(files, "Scoring"), frame=frame), files, strict=True):
        if isinstance(result, DemurError):
            log.warning("Skipping %r: %s", printable(file), result)
            continue
        scores = dict(result.uncertainty) | {"variance": result.variance, "least_confidence": 1 - result.probability}
        unfamiliar = "unfamiliar" in result.reasons
        rows.append({"file": printable(file), score: scores[score], "guess": result.label, "unfamiliar": unfamiliar})
    if not rows:
        raise DataError(f"None of the {len(files)} files could be read.")
    rows.sort(key=lambda row: -row[score])
    write_rows(rows[:top], list(rows[0]), kind, out)
