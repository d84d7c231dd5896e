"""`demur backup` and `demur restore`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli import options as shared
from demur.processes import stop_tidily_on_sigterm
from demur.wording import counted


def backup(
    database: shared.Database,
    out: Annotated[Path, Option(metavar="FILE", parser=shared.file_name, help="A new file.")],
) -> None:
    """Copy a review database into one consistent, verified file, while its server runs."""
    from demur.review.backup import back_up

    with stop_tidily_on_sigterm():
        copied = back_up(database, out)
    print(f"Wrote and verified {out}: {counted(copied.decisions, 'decision')}, in format {copied.revision}.")
    print("It holds patient data, which no later erasure reaches: guard it.")


def restore(
    file: Annotated[Path, Argument(metavar="FILE", parser=shared.file_name, help="From `demur backup`.")],
    database: shared.Database,
) -> None:
    """Load a backup into a new or empty database, of either engine.

    Stop the server first. To replace a SQLite file, move it away together with its -wal and -shm files.
    """
    from demur.review.backup import restore

    with stop_tidily_on_sigterm():
        copied = restore(file, database)
    print(f"Restored {counted(copied.decisions, 'decision')}, in format {copied.revision}.")
    print("Cases that were erased after the backup are back: erase them again.")
