"""`demur predict`"""

import os
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli import options as shared
from demur.cli.output import Format, Row, choose_format, write_rows
from demur.errors import DemurError
from demur.schema import Prediction
from demur.storage import atomic_write

if TYPE_CHECKING:
    from demur.tasks import Task

ANSWERED, FOR_REVIEW = "answered", "review"  # folders of masks
AFTER_THE_ANSWER = (
    *("abstain", "reasons", "score", "value", "threshold", "entropy", "mutual_information", "model_version", "error"),
)


def predict(
    model: shared.Model,
    paths: shared.Paths,
    out: Annotated[Path | None, Option(help="A .csv or .jsonl file to write.")] = None,
    kind: Annotated[Format | None, Option("--format", help="Default: by --out, or a table.")] = None,
    frame: shared.Frame = None,
    top_k: Annotated[int, Option(min=1, help="How many classes JSON Lines lists.")] = 20,
    samples: shared.Samples = None,
    threshold: shared.Threshold = None,
    precision: shared.Precision = None,
    device: shared.Device = "auto",
    engine: shared.Engine = "split",
    max_pixels: shared.MaxPixels = None,
    trust_code: shared.TrustCode = False,
    by_case: Annotated[bool, Option("--by-case", help="Each subfolder is a case, and gets one row.")] = False,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="For a mask: write each as a PNG, under `answered` or `review` here.")
    ] = None,
) -> None:
    """Answer for files and folders, as the service would. Exits with 1 if any file failed."""
    from demur.cli.predict_cases import predict_cases
    from demur.images import DEFAULT_MAX_PIXELS
    from demur.images.files import find_cases, find_images, printable
    from demur.predictor import Predictor
    from demur.progress import track

    kind = choose_format(kind, out)
    cases, files = (find_cases(paths), []) if by_case else ({}, find_images(paths))
    predictor = Predictor(
        model,
        samples=samples,
        threshold=threshold,
        precision=precision,
        trust_code=trust_code,
        max_pixels=max_pixels or DEFAULT_MAX_PIXELS,
        options=shared.sampler_options(device, engine),
    )
    task = predictor.task
    if masks and not task.draws_pixels:
        raise DemurError(f"{predictor.name} draws no masks. Leave out --masks.")
    if by_case and not task.is_one_class:
        raise DemurError(f"--by-case counts classes, and {predictor.name} does the task {task.name}.")
    if by_case:
        predict_cases(predictor, cases, frame, kind, out)
        return
    failed, mask_names = 0, _mask_names(files) if masks else {}

    def rows() -> Iterator[Row]:
        nonlocal failed
        results = predictor.predict_many(track(files, "Predicting"), frame=frame, top_k=top_k)
        for result, file in zip(results, files, strict=True):
            failed += isinstance(result, DemurError)
            if masks and isinstance(result, Prediction):
                _write_mask(result, masks, mask_names[file])
            yield {"file": printable(file), **_fields(result, task, kind)}

    columns = (
        [*task.column_names[: task.brief_columns], "decision"]
        if kind == "table"
        else [*task.column_names, *AFTER_THE_ANSWER]
    )
    write_rows(rows(), ["file", *columns], kind, out)
    if failed:
        raise DemurError(f"{failed} of {len(files)} files failed. Their rows say why.")


def _mask_names(images: list[Path]) -> dict[Path, Path]:
    """Each keeps its image's whole name, and its place below the folder that they all share."""
    shared_folder = Path(os.path.commonpath([image.parent.resolve() for image in images]))
    places = {image: image.parent.resolve().relative_to(shared_folder) / image.name for image in images}
    return {image: Path(f"{place}.png") for image, place in places.items()}


def _write_mask(prediction: Prediction, folder: Path, name: Path) -> None:
    """An outline that was held back must not lie among the answers, even from an earlier run."""
    mask = prediction.mask
    assert mask and mask.png and mask.variance_png
    own, other = (FOR_REVIEW, ANSWERED) if prediction.abstain else (ANSWERED, FOR_REVIEW)
    for target, content in ((name, mask.png), (name.with_suffix(".variance.png"), mask.variance_png)):
        (folder / other / target).unlink(missing_ok=True)
        with atomic_write(folder / own / target) as file:
            file.write(b64decode(content))


def _fields(result: Prediction | DemurError, task: "Task", kind: Format) -> Row:
    if isinstance(result, DemurError):
        return {"decision": f"error: {result}"} if kind == "table" else {"abstain": True, "error": str(result)}
    if kind == "jsonl":
        return result.model_dump(mode="json")
    reasons = " ".join(result.reasons)
    decision = f"review: {reasons}" if result.abstain else "answered"
    return (
        task.columns(result)
        | dict(result.uncertainty)
        | {"abstain": result.abstain, "reasons": reasons, "decision": decision, "model_version": result.model.version}
    )
