"""`demur verdicts`"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli import options as shared
from demur.errors import DemurError
from demur.processes import stop_tidily_on_sigterm
from demur.wording import counted

log = logging.getLogger(__name__)


def verdicts(
    database: shared.Database,
    model: Annotated[str, Option(help="The name under which the model was served.")],
    out: Annotated[
        Path, Option(metavar="FOLDER", parser=shared.file_name, help="A new folder, for labels.csv and the images.")
    ],
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="Such as 2026-03-01 or 2026-03-01T14:30. UTC, unless it says otherwise."),
    ] = None,
    source: Annotated[str | None, Option(help="Only the images of this source.")] = None,
    frame: Annotated[int, Option(min=0, help="The images that were sent with this ?frame=.")] = 0,
) -> None:
    """Export reviewed images, as data for train, calibrate and evaluate."""
    from demur.review.backup import in_todays_format
    from demur.review.export import REJECTED, Selection, export

    selection = Selection(model, _moment(since), source, frame)
    with stop_tidily_on_sigterm(), _whole_or_empty(out), in_todays_format(database, scratch=out) as connection:
        exported = export(connection, selection, out)

    print(f"Wrote {counted(exported.images, 'reviewed image')} to {out}. It holds patient data: guard it.")
    if exported.rejected is not None:
        print("Those are the accepted ones, with the model's own masks. They can train, but neither certify nor test.")
        if exported.rejected:
            print(f"{out / REJECTED} has {counted(exported.rejected, 'rejected outline')}, to draw anew and train on.")
        return
    print(f"{exported.random:,} of them are from the audit, a random sample, and only those may certify.")
    if exported.gaps and exported.random:
        log.warning(
            "%s of the audit had no verdict. A certificate counts each as an error if the model answers it.",
            counted(exported.gaps, "image"),
        )
    elif exported.gaps:
        log.warning(
            'With %s passed over, unsettled or answered "cannot tell", the rest is no fair sample. '
            "Settle those on /review and /status.",
            counted(exported.gaps, "audited image"),
        )


@contextmanager
def _whole_or_empty(folder: Path) -> Iterator[None]:
    """An export that fails leaves no patient's image behind."""
    was_there = folder.exists()
    if was_there and any(folder.iterdir()):
        raise DemurError(f"{folder} is not empty. Choose another --out.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for subfolder in filter(Path.is_dir, folder.iterdir()):
            shutil.rmtree(subfolder, ignore_errors=True)
        if not was_there:
            shutil.rmtree(folder)
        raise


def _moment(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DemurError(f"--since takes a date such as 2026-03-01 or 2026-03-01T14:30, not {text!r}.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
