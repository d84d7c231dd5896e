"""`demur verdicts`"""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.errors import DemurError
from demur.wording import counted

log = logging.getLogger(__name__)


def verdicts(
    database: Annotated[str, Argument(help="The review database: a file, or a PostgreSQL URL.")],
    model: Annotated[str, Option(help="The name under which the model was served.")],
    out: Annotated[Path, Option(help="A new folder, for labels.csv and the images.")],
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="Such as 2026-03-01 or 2026-03-01T14:30. UTC, unless it says otherwise."),
    ] = None,
    source: Annotated[str | None, Option(help="Only the images of this source.")] = None,
    frame: Annotated[int, Option(min=0, help="The images that were sent with this ?frame=.")] = 0,
) -> None:
    """Export reviewed images, as data for train, calibrate and evaluate."""
    from demur.review.database import Database
    from demur.review.export import Selection, export

    if out.exists() and any(out.iterdir()):
        raise DemurError(f"{out} is not empty. Choose another --out.")
    selection, opened = Selection(model, _moment(since), source, frame), Database(database, create=False)
    try:
        with opened.reading() as connection:
            exported = export(connection, selection, out)
    finally:
        opened.close()

    print(f"Wrote {counted(exported.images, 'reviewed image')} to {out}. It holds patient data: guard it.")
    print(f"{exported.random:,} of them are a random sample of the traffic, and only those may certify.")
    if exported.gaps and exported.random:
        log.warning(
            "%s of the sample had no label, so no certificate covers their like.",
            counted(exported.gaps, "image"),
        )
    elif exported.gaps:
        log.warning(
            'With %s passed over or answered "cannot tell", the rest is no fair sample. Review those first.',
            counted(exported.gaps, "drawn image"),
        )


def _moment(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DemurError(f"--since takes a date such as 2026-03-01 or 2026-03-01T14:30, not {text!r}.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
