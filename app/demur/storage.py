"""Where Demur's own files are, and how it writes one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def shipped(folder: str) -> Path:
    """A top-level folder of the repository, which the wheel carries inside the package."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parents[1] / folder


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if draft.exists():  # on a read-only disk, unlinking fails even where there is nothing
            draft.unlink()


def cache_dir() -> Path:
    """Where the graphs of folders that were never compiled are kept."""
    from platformdirs import user_cache_path  # not at the top: `sampling` runs with torch and NumPy alone

    return Path(os.environ.get("DEMUR_CACHE_DIR") or user_cache_path("demur"))
