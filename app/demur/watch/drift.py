"""Watch each source of one model's images for drift."""

from collections import OrderedDict, deque
from collections.abc import Collection, Hashable

import numpy as np

from demur.arrays import Array, Floats
from demur.watch.detector import Detector
from demur.watch.reference import ALL_LABELS, Reference

# The least that pass, on average, before a false alarm.
IMAGE_RUN_LENGTH, CASE_RUN_LENGTH = 1e6, 1e4
REMEMBERED = 50_000
MIX_WINDOW = 500
MIX_MARGIN = 1.36  # over the root of its size, how far a sample's shares may be off with 95% confidence
OTHER_SOURCES = "(others)"


class Source:
    """Images that come without a case are evidence one by one. Of a case, only the first is."""

    def __init__(self) -> None:
        self.images = 0
        self.alarm: str | None = None  # what had changed when it went off
        self.by_image, self.by_case = Detector(IMAGE_RUN_LENGTH), Detector(CASE_RUN_LENGTH)
        self.labels: deque[int] = deque(maxlen=MIX_WINDOW)

    @property
    def strongest(self) -> Detector:
        return max(self.by_image, self.by_case, key=lambda detector: detector.evidence)


class DriftWatch:
    def __init__(self, reference: Reference, max_sources: int) -> None:
        self.reference, self.max_sources = reference, max_sources
        self.sources: dict[str, Source] = {}
        self._images, self._cases = _Recent(), _Recent()

    def name_for(self, source: str, drifted: Collection[str | None] = ()) -> str:
        """Sources past the limit are watched as one. Forgetting an old one instead would forget its drift."""
        if source in self.sources or source in drifted:
            return source
        # After a restart, any newcomer may be one of the others that drifted.
        return source if len(self.sources) < self.max_sources and OTHER_SOURCES not in drifted else OTHER_SOURCES

    def observe(self, name: str, case: str | None, image: Hashable, signs: Array, label: int) -> str | None:
        """What has changed, if the source's alarm has gone off."""
        if name not in self.sources:
            self.sources[name] = Source()
        source = self.sources[name]
        is_new = self._images.is_new(name, image)
        source.images += is_new
        if is_new and (case is None or self._cases.is_new(name, case)):
            detector = source.by_image if case is None else source.by_case
            detector.observe(*self.reference.rank(signs, label))
            source.labels.append(label)
            if detector.evidence >= 1:
                source.alarm = source.alarm or detector.strongest_sign
        return source.alarm

    def reset(self, name: str) -> None:
        """Start the source afresh. Images that it sent before count again."""
        if name in self.sources:
            self.sources[name] = Source()
            self._images, self._cases = self._images.without(name), self._cases.without(name)

    def label_mix(self, source: Source) -> tuple[Floats, bool]:
        """The latest share of each label, and whether any is further from the reference than chance allows."""
        expected, latest = self.reference.label_mix, list(source.labels)
        count = max(1, len(latest))
        shares = np.bincount(np.array(latest, np.intp), minlength=len(expected)) / count
        allowed = MIX_MARGIN * (count**-0.5 + self.reference.units[ALL_LABELS] ** -0.5)
        return shares, bool(np.abs(shares - expected).max() > allowed)


class _Recent:
    """The latest (source, thing) pairs. A thing is kept as its hash, so no case id stays in memory."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[str, int], None] = OrderedDict()

    def is_new(self, source: str, thing: Hashable) -> bool:
        key = source, hash(thing)
        was_there = key in self._seen
        self._seen[key] = None
        self._seen.move_to_end(key)
        if len(self._seen) > REMEMBERED:
            self._seen.popitem(last=False)
        return not was_there

    def without(self, source: str) -> "_Recent":
        rest = _Recent()
        rest._seen = OrderedDict.fromkeys(key for key in self._seen if key[0] != source)
        return rest
