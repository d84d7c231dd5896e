"""`demur predict`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli import options as shared
from demur.cli.output import Format, Row, choose_format, write_rows
from demur.errors import DemurError
from demur.schema import Prediction

TABLE = ("file", "label", "probability", "variance", "decision")
CSV = (
    *("file", "label", "probability", "variance", "abstain", "reasons", "score", "value", "threshold"),
    *("entropy", "mutual_information", "model_version", "error"),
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
) -> None:
    """Classify files and folders, as the service would. Exits with 1 if any file failed."""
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
    if by_case:
        predict_cases(predictor, cases, frame, kind, out)
        return
    failed = 0

    def rows() -> Iterator[Row]:
        nonlocal failed
        results = predictor.predict_many(track(files, "Predicting"), frame=frame, top_k=top_k)
        for result, file in zip(results, files, strict=True):
            failed += isinstance(result, DemurError)
            yield {"file": printable(file), **_fields(result, kind)}

    write_rows(rows(), TABLE if kind == "table" else CSV, kind, out)
    if failed:
        raise DemurError(f"{failed} of {len(files)} files failed. Their rows say why.")


def _fields(result: Prediction | DemurError, kind: Format) -> Row:
    if isinstance(result, DemurError):
        return {"decision": f"error: {result}"} if kind == "table" else {"abstain": True, "error": str(result)}
    if kind == "jsonl":
        return result.model_dump(mode="json")
    reasons = " ".join(result.reasons)
    decision = f"review: {reasons}" if result.abstain else "answered"
    return (
        dict(result)
        | dict(result.uncertainty)
        | {"reasons": reasons, "decision": decision, "model_version": result.model.version}
    )
