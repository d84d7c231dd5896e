"""What the drift watch knows of one source, and how that is stored. It holds no image and no case id."""

from collections import deque
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Arrays, under, with_prefix
from demur.watch.detector import Detector
from demur.watch.odd_case import LATEST_CASES, CaseTest
from demur.watch.reference import Reference

# The least that pass, on average, before a false alarm.
IMAGE_RUN_LENGTH, CASE_RUN_LENGTH = 1e6, 1e4
MIX_WINDOW = 500
# The images from which a new reference is made. Few from each case, so that it rests on many cases.
FEWEST_IMAGES, MOST_IMAGES, MOST_OF_A_CASE = 100, 2000, 10


class Seen(NamedTuple):
    signs: Array
    label: int
    case: int


class Source:
    """Images that come without a case are evidence one by one. A case is by its first image, and by being odd."""

    def __init__(self) -> None:
        self.images = 0
        self.alarm: str | None = None  # what had changed when it went off
        self.by_image, self.by_case = Detector(IMAGE_RUN_LENGTH), Detector(CASE_RUN_LENGTH)
        self.labels: deque[int] = deque(maxlen=MIX_WINDOW)
        self.latest_cases: deque[CaseTest] = deque(maxlen=LATEST_CASES)
        self.since_the_alarm: deque[Seen] = deque(maxlen=MOST_IMAGES)  # the latest, while it was drifted
        self.first_alarm = 0.0  # when that was

    @property
    def strongest(self) -> Detector:
        return max(self.by_image, self.by_case, key=lambda detector: detector.evidence)

    def knows_enough_since(self, first_alarm: float) -> bool:
        """For a new reference."""
        return first_alarm == self.first_alarm and len(self.since_the_alarm) >= FEWEST_IMAGES

    def afresh(self) -> "Source":
        """Its probation may yet go on."""
        source = Source()
        source.first_alarm, source.since_the_alarm = self.first_alarm, self.since_the_alarm
        return source

    def note_on_probation(self, first_alarm: float, signs: Array, label: int, case: CaseTest) -> None:
        if first_alarm != self.first_alarm:
            self.first_alarm = first_alarm
            self.since_the_alarm.clear()
        if case.images <= MOST_OF_A_CASE:
            self.since_the_alarm.append(Seen(signs, label, case.number))

    def new_reference(self, labels: int) -> Reference:
        """From the images that its verdicts vouch for. So a later change, which they do not, is an alarm again."""
        signs, predicted, cases = (np.array(column) for column in zip(*self.since_the_alarm, strict=True))
        return Reference.of(signs, predicted, cases, labels)

    def as_arrays(self) -> Arrays:
        return {
            "images": np.array(self.images),
            "labels": np.array(self.labels, np.int32),
            "case_sums": np.array([case.sums for case in self.latest_cases], np.float32),
            "first_alarm": np.array(self.first_alarm),
            "probation_signs": np.array([seen.signs for seen in self.since_the_alarm], np.float32),
            "probation_labels": np.array([seen.label for seen in self.since_the_alarm], np.int32),
            "probation_cases": np.array([seen.case for seen in self.since_the_alarm], np.int64),
            **with_prefix("by_image", self.by_image.as_arrays()),
            **with_prefix("by_case", self.by_case.as_arrays()),
        }

    @classmethod
    def from_arrays(cls, stored: Arrays) -> "Source":
        source = cls()
        source.images, source.first_alarm = int(stored["images"]), float(stored["first_alarm"])
        source.labels.extend(stored["labels"].tolist())
        source.by_image.take_up(under("by_image", stored))
        source.by_case.take_up(under("by_case", stored))
        for sums in stored["case_sums"]:
            source.latest_cases.append(CaseTest())
            source.latest_cases[-1].sums[:] = sums
        labels, cases = stored["probation_labels"].tolist(), stored["probation_cases"].tolist()
        source.since_the_alarm.extend(map(Seen, stored["probation_signs"], labels, cases))
        return source
