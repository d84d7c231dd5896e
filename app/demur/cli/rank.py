"""`demur rank`"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli import options as shared
from demur.cli.output import Format, Row, choose_format, write_rows
from demur.errors import DataError, DemurError
from demur.schema import Score

if TYPE_CHECKING:
    from demur.images import Pixels
    from demur.predictor import Predictor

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

    kind, files = choose_format(kind, out), find_images(paths)
    predictor = Predictor(model, trust_code=trust_code, options=shared.sampler_options(device))
    task = predictor.task
    score = score or ("mutual_information" if "mutual_information" in task.scores else "variance")
    task.require_score(score)

    rows: list[Row] = []
    for batch in _readable_batches(predictor, files, frame):
        found = predictor.assess(list(batch.values()), draws=False)
        for row, file in enumerate(batch):
            if not found.sound[row]:
                log.warning("Skipping %r: The network returned NaN or no probabilities for it.", printable(file))
                continue
            value, unfamiliar = float(found.scores[score][row]), bool(found.unfamiliar[row])
            guess = {} if task.judges_the_answer else {"guess": task.numbers_in_words(found.said[row])}
            rows.append({"file": printable(file), score: value, **guess, "unfamiliar": unfamiliar})
    if not rows:
        raise DataError(f"None of the {len(files)} files could be read.")
    rows.sort(key=lambda row: -row[score])
    write_rows(rows[:top], list(rows[0]), kind, out)


def _readable_batches(predictor: "Predictor", files: list[Path], frame: int | None) -> Iterator[dict[Path, "Pixels"]]:
    from demur.images.files import printable
    from demur.predictor import BATCH_SIZE
    from demur.progress import track

    batch: dict[Path, Pixels] = {}
    for file in track(files, "Scoring"):
        try:
            batch[file] = predictor.read(file, frame)
        except DemurError as error:
            log.warning("Skipping %r: %s", printable(file), error)
        if len(batch) == min(BATCH_SIZE, predictor.batch_size_limit):
            yield batch
            batch = {}
    if batch:
        yield batch
