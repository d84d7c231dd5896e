"""`demur predict --by-case`: a row for each folder of images."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from demur.casework import FolderResult, decide_files
from demur.cli.output import Format, Row, as_text, write_rows
from demur.errors import DemurError
from demur.images.files import printable
from demur.predictor import Predictor
from demur.progress import track
from demur.wording import counted, listed, percent

log = logging.getLogger(__name__)

TABLE = ("case", "images", "unreadable", "call", "reasons", "look_at", "shares")
CSV = ("case", "images", "unreadable", "call", "abstain", "reasons", "certified", "look_at", "model_version")
MOST_IN_A_TABLE = 8  # files to look at, or labels


def predict_cases(
    predictor: Predictor, cases: dict[Path, list[Path]], frame: int | None, kind: Format, out: Path | None
) -> None:
    unreadable = 0

    def rows() -> Iterator[Row]:
        nonlocal unreadable
        for folder, files in track(cases.items(), "Deciding"):
            result = decide_files(predictor, files, frame)
            unreadable += len(result.unreadable)
            for file, cause in result.unreadable.items():
                log.warning("Cannot read %s: %s", as_text(printable(file)), cause)
            yield _row(folder, result, kind) | {"model_version": predictor.info.version}

    write_rows(rows(), TABLE if kind == "table" else [*CSV, *_share_columns(predictor.info.labels)], kind, out)
    if unreadable:
        raise DemurError(f"{counted(unreadable, 'file')} could not be read. Each counts in the row of its case.")


def _share_columns(labels: Sequence[str]) -> list[str]:
    return [f"{figure}_{label}" for label in labels for figure in ("share", "low", "high")]


def _row(folder: Path, result: FolderResult, kind: Format) -> dict[str, object]:
    look_at = [printable(file.relative_to(folder)) for file in result.look_at]
    row = {
        "case": printable(folder),
        "images": result.images,
        "unreadable": len(result.unreadable),
        "call": result.call,
        "abstain": bool(result.reasons),
    }
    if kind == "jsonl":
        return row | {
            "reasons": result.reasons,
            "look_at": look_at,
            "guarantee": result.guarantee and result.guarantee.model_dump(mode="json"),
            "shares": {label: share.model_dump() for label, share in result.shares.items()},
        }
    row["reasons"] = " ".join(result.reasons)
    if kind == "table":
        commonest = sorted(result.shares.items(), key=lambda pair: -pair[1].share)
        shares = [f"{percent(each.share)} {label}" for label, each in commonest if each.share]
        return row | {"look_at": listed(look_at, MOST_IN_A_TABLE), "shares": listed(shares, MOST_IN_A_TABLE)}
    figures = {f"{figure}_{label}": value for label, share in result.shares.items() for figure, value in share}
    return row | figures | {"look_at": "; ".join(look_at), "certified": result.guarantee is not None}
