"""Watch each source of one model's images for drift."""

import time
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

import numpy as np

from demur.arrays import Array, Floats
from demur.watch.odd_case import CaseTest, shared_oddity
from demur.watch.reference import ALL_LABELS, Reference
from demur.watch.source import Source

REMEMBERED = 50_000
MIX_MARGIN = 1.36  # over the root of its size, how far a sample's shares may be off with 95% confidence
OTHER_SOURCES = "(others)"

Known = TypeVar("Known")


class DriftWatch:
    """A source is compared with its own reference, if it has one, and otherwise with the pooled one."""

    def __init__(self, reference: Reference, max_sources: int, own: Mapping[str, Reference] | None = None) -> None:
        self.reference, self.max_sources, self.own_references = reference, max_sources, dict(own or {})
        self.sources: dict[str, Source] = {}
        self.changed: set[str] = set()  # the sources whose evidence is newer than what is stored
        self._images: _Recent[bool] = _Recent()
        self._images_in_cases: _Recent[bool] = _Recent()
        self._cases: _Recent[CaseTest] = _Recent()

    def name_for(self, source: str, drifted: Collection[str | None] = ()) -> str:
        """Sources past the limit are watched as one. Forgetting an old one instead would forget its drift."""
        if source in self.sources or source in drifted or source in self.own_references:
            return source
        # After a restart, any newcomer may be one of the others that drifted.
        return source if len(self.sources) < self.max_sources and OTHER_SOURCES not in drifted else OTHER_SOURCES

    def observe(
        self,
        name: str,
        case: str | None,
        image: Hashable,
        signs: Array,
        label: int,
        *,
        first_alarm: float | None = None,
    ) -> str | None:
        """What has changed, if the source's alarm has gone off. `first_alarm` is when any probation began."""
        if name not in self.sources:
            self.sources[name] = Source()
        source, reference = self.sources[name], self.own_references.get(name, self.reference)
        self.changed.add(name)
        is_new = not self._images.get(name, image)
        self._images.put(name, image, True)
        source.images += is_new
        is_first_of_its_case = case is not None and self._cases.get(name, case) is None
        if is_new and (case is None or is_first_of_its_case):
            detector = source.by_image if case is None else source.by_case
            detector.observe(*reference.rank(signs, label), time.time())
            source.labels.append(label)
            if detector.evidence >= 1:
                source.alarm = source.alarm or detector.strongest_sign
        test = None
        if case is not None:
            test = self._test_case(name, case, image, reference, signs, label)
            if is_new and is_first_of_its_case:  # a slide that comes again under another id is no further one
                source.latest_cases.append(test)
            if test.sign and source.latest_cases:
                source.alarm = source.alarm or shared_oddity(list(source.latest_cases))
        if is_new and first_alarm is not None:
            source.note_on_probation(first_alarm, signs, label, test or CaseTest())
        return source.alarm

    def odd_sign(self, name: str, case: str | None) -> str | None:
        """What is odd about the images that this source has sent of the case."""
        test = self._cases.get(name, case)
        return test.sign if test else None

    def reset(self, name: str) -> None:
        """Start the source afresh. Images that it sent before count again."""
        if name in self.sources:
            self.sources[name] = self.sources[name].afresh()
            self.changed.add(name)
            for recent in (self._images, self._images_in_cases, self._cases):
                recent.forget(name)

    def forget_case(self, case: str) -> None:
        for name in self.sources:
            self._cases.drop(name, case)

    def label_mix(self, source: Source) -> tuple[Floats, bool]:
        """The latest share of each label, and whether any is further from the reference than chance allows."""
        expected, latest = self.reference.label_mix, list(source.labels)
        count = max(1, len(latest))
        shares = np.bincount(np.array(latest, np.intp), minlength=len(expected)) / count
        allowed = MIX_MARGIN * (count**-0.5 + self.reference.units[ALL_LABELS] ** -0.5)
        return shares, bool(np.abs(shares - expected).max() > allowed)

    def _test_case(
        self, name: str, case: str, image: Hashable, reference: Reference, signs: Array, label: int
    ) -> CaseTest:
        test = self._cases.get(name, case) or CaseTest()
        if not self._images_in_cases.get(name, (test.number, image)):
            test.observe(reference, signs, label)
        self._images_in_cases.put(name, (test.number, image), True)
        self._cases.put(name, case, test)
        return test


class _Recent(Generic[Known]):
    """What is known of the latest things from each source. A thing is kept as its hash, so no case id is."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[str, int], Known] = OrderedDict()

    def get(self, source: str, thing: Hashable) -> Known | None:
        return self._known.get((source, hash(thing)))

    def put(self, source: str, thing: Hashable, known: Known) -> None:
        key = source, hash(thing)
        self._known[key] = known
        self._known.move_to_end(key)
        if len(self._known) > REMEMBERED:
            self._known.popitem(last=False)

    def drop(self, source: str, thing: Hashable) -> None:
        self._known.pop((source, hash(thing)), None)

    def forget(self, source: str) -> None:
        self._known = OrderedDict((key, known) for key, known in self._known.items() if key[0] != source)
