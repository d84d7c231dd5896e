"""`demur examples`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from demur.errors import DemurError


def examples(folder: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Draw labelled cells to practise on, as the tutorial does. Nothing is downloaded."""
    from demur.demo import CELLS_ON_A_SLIDE, SLIDES, write_demo

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DemurError(f"{folder} exists, and is not an empty folder. Choose another.")
    write_demo(folder)
    print(f"Drew {SLIDES} slides of {CELLS_ON_A_SLIDE} cells, and listed them in {folder / 'labels.csv'}.")
    print(f"{folder / 'new'} has slides with no labels, and {folder / 'faded'} has cells with a weaker stain.")
