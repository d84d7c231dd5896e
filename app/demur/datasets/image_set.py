"""Labelled images as pixels, behind a cache of bounded size."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from demur.arrays import Flags, Indices
from demur.datasets.identity import (
    WORDS,
    fingerprint,
    hash_of,
    one_spelling,
    sharing_a_mark,
    similar_pairs,
    sketch,
    units_of,
)
from demur.datasets.labels import LabelledImage, Part
from demur.errors import DataError, ImageError
from demur.images import DEFAULT_MAX_PIXELS, ImageSource, Pixels, Preprocessing, read_image
from demur.images.geometry import Geometry
from demur.images.preprocessing import unpack
from demur.images.reading import read_file, read_with_geometry
from demur.progress import track
from demur.wording import counted

log = logging.getLogger(__name__)

DEFAULT_CACHE_BYTES = 2**30
MAX_UNREADABLE = 0.1


class ImageSet:
    """Reads every image once, to list the unreadable ones and to recognise copies.

    `recognise_as` is the preprocessing under which a model remembers its images, if that is not today's.
    """

    def __init__(
        self,
        cases: Sequence[LabelledImage],
        preprocessing: Preprocessing,
        *,
        frame: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        max_pixels: int = DEFAULT_MAX_PIXELS,
        recognise_as: Preprocessing | None = None,
    ) -> None:
        self.preprocessing, self.frame, self.max_pixels = preprocessing, frame, max_pixels
        self.recognise_as = recognise_as or preprocessing
        self.entries: list[LabelledImage] = []  # the readable ones, which all indices refer to
        self.unreadable: list[tuple[LabelledImage, str]] = []
        self._cache: list[Pixels] = []  # the first images; under shuffling, eviction would gain nothing
        marks, sketches, geometries = [], [], []
        for entry in track(cases, "Reading"):
            try:
                content = read_file(entry.source) if isinstance(entry.source, Path) else entry.source
                decoded = read_with_geometry(content, preprocessing, frame, max_pixels)
            except ImageError as error:
                self.unreadable.append((entry, str(error)))
                log.warning("Skipping %r: %s", entry.name, error)
                continue
            pixels = unpack(decoded.pixels)
            geometries.append(decoded.geometry)
            remembered = self._as_remembered(content, pixels)
            self.entries.append(entry)
            marks.append(_marks(entry, content, pixels, remembered))
            sketches.append(sketch(remembered))
            if len(self.entries) * pixels.nbytes <= cache_bytes:
                self._cache.append(pixels)
        if not self.entries:
            raise DataError(f"None of the {len(cases)} images could be read.")
        _require_masks_that_fit(self.entries, geometries)
        self.strata = np.array([entry.stratum for entry in self.entries], object)
        self.labels = np.array([entry.label for entry in self.entries], object)
        self.marks = np.array(marks, np.int64)  # [images, 5]: hashes that tie an image to others
        self.fingerprints, self.fingerprints_as_remembered = self.marks[:, 0], self.marks[:, -1]
        self.sketches = np.stack(sketches)  # [images, views, WORDS]
        self._warn_of_copies_with_two_labels()

    @property
    def cases(self) -> list[LabelledImage]:
        """The released name of `entries`."""
        return self.entries

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def units(self) -> Indices:
        """A number for each image. Those of one patient share it, and so do copies of one picture."""
        lookalikes = similar_pairs(self.sketches.reshape(-1, WORDS)) // self.sketches.shape[1]
        return units_of(len(self), np.concatenate([sharing_a_mark(self.marks), lookalikes]))

    @property
    def exact_units(self) -> Indices:
        """The units as the first release saw them: by exact picture, and by group as it is spelt."""
        return units_of(len(self), sharing_a_mark(self.marks[:, :2]))

    def at(self, indices: Iterable[int]) -> list[LabelledImage]:
        return [self.entries[index] for index in indices]

    def has_groups(self, indices: Indices) -> bool:
        return any(self.entries[index].group for index in indices)

    def sources_among(self, indices: Indices, *, least_units: int) -> dict[str, Flags]:
        """The named sources that have so many independent units there, each with which of the images are its own."""
        sources = np.array([self.entries[index].device or "" for index in indices], object)
        units = Counter(source for source, _ in set(zip(sources, self.units[indices], strict=True)) if source)
        return {source: sources == source for source in sorted(units) if units[source] >= least_units}

    def too_many_unreadable(self, used: int, *, ignoring: Collection[Part]) -> bool:
        """Whether the images in use may be no fair sample. Files of the `ignoring` parts were not wanted anyway."""
        lost = sum(entry.part not in ignoring for entry, _ in self.unreadable)
        return lost > MAX_UNREADABLE * (used + lost)

    @property
    def sample_gaps(self) -> int:
        return max(entry.sample_gaps for entry in self.entries)

    def caveats(self) -> list[str]:
        lacking = (
            f"The random sample lacks {counted(self.sample_gaps, 'image')} that no reader labelled. "
            "Each counts as an error if the model answers it."
        )
        return [lacking] if self.sample_gaps else []

    def pixels(self, indices: Iterable[int]) -> Pixels:
        """[len(indices), channels, size, size]"""
        return np.stack([self._cache[index] if index < len(self._cache) else self._reread(index) for index in indices])

    def class_numbers(self, labels: Sequence[str]) -> Indices:
        number = {label: index for index, label in enumerate(labels)}
        return np.array([number[label] for label in self.labels], np.intp)

    def read(self, source: ImageSource, preprocessing: Preprocessing) -> Pixels:
        return read_image(source, preprocessing, frame=self.frame, max_pixels=self.max_pixels)

    def _warn_of_copies_with_two_labels(self) -> None:
        first_with: dict[int, LabelledImage] = {}
        pairs = [
            (first_with.setdefault(picture, entry), entry)
            for picture, entry in zip(self.fingerprints.tolist(), self.entries, strict=True)
        ]
        if disputed := [(first, copy) for first, copy in pairs if first.label != copy.label]:
            first, copy = disputed[0]
            log.warning(
                "One picture has two labels: %r is %r, and %r is %r (%s in all). Settle each on one.",
                *(first.name, first.label, copy.name, copy.label, counted(len(disputed), "such pair")),
            )

    def _as_remembered(self, content: ImageSource, pixels: Pixels) -> Pixels:
        try:
            return pixels if self.recognise_as == self.preprocessing else self.read(content, self.recognise_as)
        except ImageError:  # then the model cannot have seen it that way
            return pixels

    def _reread(self, index: int) -> Pixels:
        entry = self.entries[index]
        try:
            return self.read(entry.source, self.preprocessing)
        except ImageError as error:
            raise DataError(f"{entry.name!r} changed while it was in use: {error}") from error


def _require_masks_that_fit(entries: Sequence[LabelledImage], geometries: Sequence[Geometry]) -> None:
    misfits = [
        f"{entry.mask.name!r} is {entry.mask.size[0]} x {entry.mask.size[1]}, but {entry.name!r} is {width} x {height}"
        for entry, (width, height, _) in zip(entries, geometries, strict=True)
        if entry.mask and entry.mask.size != (width, height)
    ]
    if misfits:
        raise DataError(
            f"{counted(len(misfits), 'mask')} of another size than the image: {'; '.join(misfits[:5])}. "
            "A mask must lie on its image as a viewer shows that, upright."
        )


def _marks(entry: LabelledImage, content: ImageSource, pixels: Pixels, remembered: Pixels) -> list[int]:
    """Where an image has no group or no file, its picture stands in."""
    picture = fingerprint(pixels)
    tie = one_spelling(entry.group) if entry.group else entry.original
    return [
        picture,
        hash_of(entry.group.encode()) if entry.group else picture,
        hash_of(tie.encode()) if tie else picture,
        hash_of(content) if isinstance(content, bytes) else picture,  # the same for every frame and preprocessing
        picture if remembered is pixels else fingerprint(remembered),
    ]
