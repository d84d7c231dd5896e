"""`demur rank`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli import options as shared
from demur.cli.output import Format, Row, choose_format, write_rows
from demur.errors import DataError, DemurError, InferenceError
from demur.schema import Score

log = logging.getLogger(__name__)


def rank(
    model: shared.Model,
    paths: shared.Paths,
    top: Annotated[int, Option(min=1, help="How many images to list.")] = 20,
    score: Annotated[
        Score | None, Option(help="What to rank by. Default: mutual_information, or variance for a mask.")
    ] = None,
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
    task = predictor.task
    score = score or ("mutual_information" if "mutual_information" in task.scores else "variance")
    task.require_score(score)

    rows: list[Row] = []
    for file in track(files, "Scoring"):
        try:
            found = predictor.assess([predictor.read(file, frame)], draws=False)
            if not found.sound[0]:
                raise InferenceError("The network returned NaN or no probabilities for it.")
        except DemurError as error:
            log.warning("Skipping %r: %s", printable(file), error)
            continue
        guess = {} if task.judges_the_answer else {"guess": task.numbers_in_words(found.said[0])}
        rows.append(
            {
                "file": printable(file),
                score: float(found.highest(score)[0]),
                **guess,
                "unfamiliar": bool(found.unfamiliar[0]),
            }
        )
    if not rows:
        raise DataError(f"None of the {len(files)} files could be read.")
    rows.sort(key=lambda row: -row[score])
    write_rows(rows[:top], list(rows[0]), kind, out)
