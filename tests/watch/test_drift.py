import math

import numpy as np
import pytest
from safetensors.numpy import load, save

from demur.watch.detector import Detector
from demur.watch.drift import OTHER_SOURCES, DriftWatch
from demur.watch.reference import Reference
from demur.watch.signs import SIGNS
from demur.watch.source import Source


def images(rng, labels, shift=0.0):
    """Each label looks different. One sign is the same for all, as saturation is in grey images."""
    signs = rng.normal(size=(len(labels), len(SIGNS))) + 3 * np.asarray(labels)[:, None] + shift
    signs[:, 4] = 0
    return signs.astype(np.float32)


def new_watch(rng, cases=300, max_sources=10):
    labels = rng.integers(0, 2, cases)
    return DriftWatch(Reference.of(images(rng, labels), labels, np.arange(cases), 2), max_sources)


def first_alarm(watch, signs, labels, cases=None, source="a"):
    for number, (row, label) in enumerate(zip(signs, labels, strict=True), start=1):
        if watch.observe(source, None if cases is None else str(cases[number - 1]), row.tobytes(), row, label):
            return number
    return None


def test_it_stays_quiet_where_a_test_that_trusts_its_reference_does_not():
    rng, trusting_alarms = np.random.default_rng(0), 0
    for _ in range(8):
        watch, labels, trusting = new_watch(rng, cases=60), rng.integers(0, 2, 2500), Detector(1e6)
        signs = images(rng, labels)
        assert first_alarm(watch, signs, labels) is None
        for row, label in zip(signs, labels, strict=True):
            trusting.observe(watch.reference.rank(row, label)[0], reference_size=1e9)
        trusting_alarms += trusting.evidence >= 1
    assert trusting_alarms >= 6


@pytest.mark.parametrize("shift", [-1.5, 1.5, 6])
def test_a_change_after_a_long_quiet_is_caught_soon(shift):
    rng = np.random.default_rng(0)
    watch, labels = new_watch(rng), rng.integers(0, 2, 2000)
    assert first_alarm(watch, images(rng, labels), labels) is None
    assert first_alarm(watch, images(rng, labels, shift), labels) < 60
    assert watch.sources["a"].alarm.endswith("higher" if shift > 0 else "lower")


def test_another_mix_of_labels_is_reported_as_that():
    rng = np.random.default_rng(0)
    watch, mixed, only_ones = new_watch(rng), rng.integers(0, 2, 600), np.ones(600, int)
    first_alarm(watch, images(rng, mixed), mixed)
    assert not watch.label_mix(watch.sources["a"])[1]
    assert first_alarm(watch, images(rng, only_ones), only_ones) is None
    shares, changed = watch.label_mix(watch.sources["a"])
    assert (shares.tolist(), changed) == ([0, 1], True)


def test_slides_are_quiet_as_cases_and_not_as_images():
    rng = np.random.default_rng(0)

    def slides(count, shift=0.0):
        cases, labels = np.repeat(np.arange(count), 30), np.zeros(30 * count, int)
        return 0.2 * images(rng, labels) + images(rng, labels[:count], shift)[cases], labels, cases

    reference = Reference.of(*slides(60), 2)
    assert reference.units == pytest.approx(60)
    assert first_alarm(DriftWatch(reference, 10), *slides(1000)) is None
    assert first_alarm(DriftWatch(reference, 10), *slides(100)[:2]) is not None
    assert first_alarm(DriftWatch(reference, 10), *slides(100, shift=4)) < 15 * 30


def test_a_retried_image_counts_once():
    rng = np.random.default_rng(0)
    watch, odd = new_watch(rng), images(rng, [0], shift=9)
    assert first_alarm(watch, odd.repeat(500, axis=0), [0] * 500) is None
    assert watch.sources["a"].images == 1


def test_sources_past_the_limit_are_watched_as_one():
    rng = np.random.default_rng(0)
    watch = new_watch(rng, max_sources=3)
    for number, row in enumerate(images(rng, [0] * 50, shift=9)):
        watch.observe(watch.name_for(str(number)), None, number, row, 0)
    assert {name: bool(source.alarm) for name, source in watch.sources.items()} == {
        **dict.fromkeys("012", False),
        OTHER_SOURCES: True,
    }


def test_the_detector_matches_a_plain_gambler():
    detector, wealth = Detector(100), 1
    for rank in (0.1, 0.9, 0.8, 0.93, 0.9):
        detector.observe(np.array([[rank] * len(SIGNS), [0.5] * len(SIGNS)]), reference_size=75)
        wealth = max(1, wealth * (1 + 0.85 * (rank / (0.5 + 2.6 / 30 + 0.0025) - 1)))
    assert detector.evidence == pytest.approx(math.log(wealth) / math.log(100 * 4 * 2 * 2 * len(SIGNS)))


def test_what_is_stored_of_a_source_goes_on_as_the_source_itself_would():
    rng = np.random.default_rng(0)
    watch, labels = new_watch(rng), rng.integers(0, 2, 120)
    signs, restarted = images(rng, labels, shift=0.3), DriftWatch(watch.reference, 10)

    def observe(watch, numbers):
        for number in numbers:
            case = str(number // 4) if number // 4 % 2 else None
            watch.observe("a", case, number, signs[number], labels[number], first_alarm=1)

    observe(watch, range(60))
    restarted.sources["a"] = Source.from_arrays(load(save(watch.sources["a"].as_arrays())))
    for each in (watch, restarted):
        observe(each, range(60, 120))
    ours, theirs = (each.sources["a"] for each in (watch, restarted))
    assert (ours.images, ours.labels, ours.strongest.evidence) == (
        theirs.images,
        theirs.labels,
        theirs.strongest.evidence,
    )
    assert np.array_equal(ours.new_reference(2).quantiles, theirs.new_reference(2).quantiles)
