"""How a calibration came about: its caveats, and how often its images have been asked for a certificate.

Each such attempt is a chance of a false one. A refused attempt must leave the model folder as it was, so
attempts are noted in the cache folder. A certificate then carries all those before it.
"""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from demur.bundle.certificate import Attempt, Provenance
from demur.bundle.history import number_of
from demur.bundle.manifest import Manifest
from demur.calibration.request import Request
from demur.datasets import ImageSet
from demur.datasets.identity import Hashes
from demur.datasets.splits import CalibrationSplit
from demur.storage import atomic_write, cache_dir
from demur.values import digest
from demur.watch.reference import MIN_UNITS
from demur.wording import counted, listed, percent, stated

log = logging.getLogger(__name__)

HASHES_KEPT = 8


def provenance_of(manifest: Manifest, images: ImageSet, split: CalibrationSplit, request: Request) -> Provenance:
    """Notes this attempt, whatever comes of it."""
    settings = _settings(manifest, images, split, request)
    attempts = _note_attempt(settings, images.fingerprints_as_remembered[split.certifying], manifest.history)
    return Provenance(
        number=1 + max(map(number_of, manifest.history), default=0),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        data=request.data,
        unreadable=len(images.unreadable),
        caveats=tuple(_caveats(images, split, request, len(attempts))),
        attempts=attempts,
        sources=tuple(images.sources_among(split.certifying, least_units=MIN_UNITS)),
        min_dice=request.guarantee.min_dice,
    )


def _settings(manifest: Manifest, images: ImageSet, split: CalibrationSplit, request: Request) -> list[object]:
    """All that makes one attempt differ from another. Stored attempts are hashes of this very list."""
    untuned = manifest.replace(policy={}, files={"weights": manifest.files["weights"]})
    used = np.concatenate([split.tuning, split.certifying])
    return [
        untuned.version,
        request.guarantee.model_dump(mode="json"),
        request.score,
        request.false_alarms,
        request.certify,
        request.allow_variation,
        images.fingerprints[used].tolist(),
        len(np.unique(images.units[used])),
        images.labels[used].tolist(),
    ]


def _caveats(images: ImageSet, split: CalibrationSplit, request: Request, attempts: int) -> Iterator[str]:
    guarantee = request.guarantee
    if len(split.borrowed):
        yield (
            "A share of val certifies. If val picked this checkpoint, the guarantee is too hopeful: "
            "give a calibration part that had no say in training."
        )
    if attempts > 1 and request.certify:
        risk = 1 - guarantee.confidence
        yield (
            f"This is attempt {attempts} on these images, and the confidence is that of one attempt. "
            f"The chance that any of them certifies falsely is up to {percent(min(1, attempts * risk))}, "
            f"not {stated(round(risk, 9))}. Fresh images start the count again."
        )
    certifying = images.at(split.certifying)
    present = {image.stratum for image in certifying}
    if never := [label for label, share in guarantee.mix.items() if not share and label in present]:
        yield f"It assumes that {listed(never)} never occurs, so the certifying images of that count for nothing."
    yield from images.caveats()
    if partly := sum(len(each.findings) < len(guarantee.findings) for each in certifying if each.findings is not None):
        yield (
            f"{counted(partly, 'certifying image')} had a finding that is unknown. That counts for nothing, "
            "so the guarantee does not cover findings that a reader cannot decide."
        )
    if images.unreadable:
        yield f"{counted(len(images.unreadable), 'file')} could not be read. The guarantee does not cover such files."


def _note_attempt(settings: object, hashes: Hashes, history: tuple[Manifest, ...]) -> tuple[Attempt, ...]:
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
