"""Cases as pixels, behind a cache of bounded size."""

import hashlib
import logging
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from demur.datasets.cases import Case
from demur.errors import DataError, ImageError
from demur.images import Pixels, Preprocessing, read_image
from demur.progress import track

log = logging.getLogger(__name__)

DEFAULT_CACHE_BYTES = 2**30

Indices = NDArray[np.intp]


class ImageSet:
    """Reads every case once, to list the unreadable ones and to recognise duplicates."""

    def __init__(
        self,
        cases: Sequence[Case],
        preprocessing: Preprocessing,
        *,
        frame: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        self.preprocessing, self.frame = preprocessing, frame
        self.cases: list[Case] = []
        self.unreadable: list[tuple[Case, str]] = []
        self._cache: list[Pixels] = []  # the first cases; under shuffling, eviction would gain nothing
        fingerprints = []
        for case in track(cases, "Reading"):
            try:
                pixels = read_image(case.source, preprocessing, frame=frame)
            except ImageError as error:
                self.unreadable.append((case, str(error)))
                log.warning("Skipping %r: %s", case.name, error)
                continue
            self.cases.append(case)
            fingerprints.append(fingerprint(pixels))
            if len(self.cases) * pixels.nbytes <= cache_bytes:
                self._cache.append(pixels)
        if not self.cases:
            raise DataError(f"None of the {len(cases)} images could be read.")
        self.fingerprints = np.array(fingerprints, np.int64)
        self.labels = np.array([case.label for case in self.cases], object)
        # [cases, 2]: what ties a case to others. Without a group, only its picture does.
        groups = [
            _hash(case.group.encode()) if case.group else own
            for case, own in zip(self.cases, fingerprints, strict=True)
        ]
        self.marks = np.stack([self.fingerprints, np.array(groups, np.int64)], axis=1)
        self.units = _units(self.marks)

    def __len__(self) -> int:
        return len(self.cases)

    def pixels(self, indices: Iterable[int]) -> Pixels:
        """[len(indices), channels, size, size]"""
        return np.stack([self._cache[index] if index < len(self._cache) else self._read(index) for index in indices])

    def class_numbers(self, labels: Sequence[str]) -> Indices:
        number = {label: index for index, label in enumerate(labels)}
        return np.array([number[label] for label in self.labels], np.intp)

    def _read(self, index: int) -> Pixels:
        case = self.cases[index]
        try:
            return read_image(case.source, self.preprocessing, frame=self.frame)
        except ImageError as error:
            raise DataError(f"{case.name!r} changed while it was in use: {error}") from error


def fingerprint(pixels: Pixels) -> int:
    """A hash of what the network sees, so a renamed or losslessly converted copy has the same one."""
    return _hash(np.rint(pixels * 255).astype(np.uint8).tobytes())


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


def _units(marks: NDArray[np.int64]) -> Indices:
    """A number for each case, shared by all that a group or a duplicate image ties together."""
    distinct, numbers = np.unique(marks, return_inverse=True)
    pictures, groups = numbers.reshape(marks.shape).T
    links = coo_array((np.ones(len(marks)), (pictures, groups)), shape=(len(distinct), len(distinct)))
    return np.asarray(connected_components(links, directed=False)[1][pictures], np.intp)
