"""Count how often one set of images has been asked for a certificate. Each look is a chance of a false one.

A refused attempt must leave the model folder as it was, so attempts are noted in the cache folder. A
certificate then carries all those before it.
"""

import logging
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from demur.bundle.certificate import Attempt
from demur.bundle.manifest import Manifest
from demur.datasets.identity import Hashes
from demur.storage import atomic_write, cache_dir
from demur.values import digest

log = logging.getLogger(__name__)

HASHES_KEPT = 8


def note_attempt(settings: object, hashes: Hashes, history: tuple[Manifest, ...]) -> tuple[Attempt, ...]:
    """All the attempts on these images, with this one last. Repeating one exactly shows nothing new."""
    lowest = np.unique(hashes)
    attempt = Attempt(settings=digest([settings, lowest.tolist()]), images=lowest[:HASHES_KEPT].tolist())
    folder = cache_dir() / "attempts"
    try:
        with atomic_write(folder / f"{attempt.settings}.json") as file:
            file.write(attempt.model_dump_json().encode())
    except OSError as error:
        log.warning("Cannot note this attempt in %s (%s), so a retry will not count it.", folder, error.strerror)

    stored = [each for edition in history if edition.provenance for each in edition.provenance.attempts]
    present = set(lowest.tolist())
    earlier = {each for each in [*stored, *_noted_in(folder)] if not present.isdisjoint(each.images)} - {attempt}
    return (*sorted(earlier, key=lambda each: each.settings), attempt)


def _noted_in(folder: Path) -> list[Attempt]:
    noted = []
    for path in folder.glob("*.json"):
        try:
            noted.append(Attempt.model_validate_json(path.read_bytes()))
        except (OSError, ValidationError):
            log.warning("Cannot read %s, so that attempt is not counted.", path)
    return noted
