import numpy as np
import pytest
from PIL import Image, ImageEnhance

from demur import Predictor
from demur.images.changes import contrast
from demur.watch.drift import DriftWatch
from demur.watch.odd_case import odd_sign
from demur.watch.reference import Reference
from demur.watch.signs import SIGNS
from support import draw_shape, encode
from support.servers import serve_in_thread
from support.traffic import shape

STAIN = 0.9  # of the variance of each sign, what a slide's images share


def slide(rng, size=60, shift=0.0):
    """Its contrast is higher by `shift`."""
    signs = np.sqrt(STAIN) * rng.normal(size=len(SIGNS)) + np.sqrt(1 - STAIN) * rng.normal(size=(size, len(SIGNS)))
    signs[:, SIGNS.index("contrast")] += shift
    return signs.astype(np.float32)


def reference_of(rng, slides=60, *, grouped=True):
    signs = np.concatenate([slide(rng, 20) for _ in range(slides)])
    units = np.arange(len(signs)) // (20 if grouped else 1)
    return Reference.of(signs, np.zeros(len(signs), int), units, 2)


def is_odd(reference, signs):
    return odd_sign(reference, [(image, 0) for image in signs]) is not None


@pytest.mark.parametrize("grouped", [True, False])
def test_clean_slides_are_seldom_odd_where_a_test_of_independent_images_finds_all(grouped):
    rng, odd, naive = np.random.default_rng(0), [], []
    for _ in range(10):
        reference = reference_of(rng, grouped=grouped)
        for signs in (slide(rng) for _ in range(30)):
            odd.append(is_odd(reference, signs))
            naive.append(np.abs(signs.mean(0)).max() * np.sqrt(len(signs)) > 3.3)
    assert np.mean(odd) <= 0.05
    assert np.mean(naive) > 0.9


def test_it_is_keener_where_clean_cases_are_alike():
    rng = np.random.default_rng(0)
    signs = rng.normal(size=(2000, len(SIGNS))).astype(np.float32)
    alike, unknown = (Reference.of(signs, np.zeros(2000, int), np.arange(2000) // size, 2) for size in (40, 1))
    shifted = signs[:40] * np.float32(0.3) + np.float32(2.7)
    assert (is_odd(alike, shifted), is_odd(unknown, shifted)) == (True, False)


def test_a_few_strange_images_make_no_case_odd_and_a_good_start_hides_none():
    rng = np.random.default_rng(1)
    reference, clean, strange = reference_of(rng), slide(rng, 500) / 2, slide(rng, shift=50)
    assert not is_odd(reference, [*clean[:30], *strange[:5], *clean[30:]])
    assert odd_sign(reference, [(image, 0) for image in [*clean, *strange[:7]]]) == "contrast is higher"


def send(watch, case, signs, source="a"):
    return [watch.observe(source, case, image.tobytes(), image, 0) for image in signs][-1]


@pytest.mark.parametrize(
    ("pattern", "drifts"), [("OO.O", False), ("OOO", True), ("O.O.O.O.O", True), ("O..O..O..O..O", False)]
)
def test_several_odd_cases_drift_their_source(pattern, drifts):
    rng = np.random.default_rng(2)
    watch = DriftWatch(reference_of(rng), 10)
    alarms = [
        send(watch, str(n), slide(rng, 12) / 2 + slide(rng, 12, 20) * (kind == "O")) for n, kind in enumerate(pattern)
    ]
    assert [bool(watch.odd_sign("a", str(n))) for n in range(len(pattern))] == [kind == "O" for kind in pattern]
    assert alarms == [None] * (len(pattern) - 1) + ["contrast is higher in several cases" if drifts else None]


def test_a_retry_is_no_evidence_and_another_id_no_way_out():
    rng = np.random.default_rng(3)
    watch, strange = DriftWatch(reference_of(rng), 10), slide(rng, 10, shift=50)
    send(watch, "one", strange[:1].repeat(30, axis=0))
    assert watch.odd_sign("a", "one") is None
    assert [send(watch, case, strange) for case in ("one", "two", "three", "four")] == [None] * 4
    assert watch.odd_sign("a", "four") == "contrast is higher"
    watch.reset("a")
    assert watch.odd_sign("a", "four") is None


def test_an_odd_case_goes_to_a_person_with_no_database_and_its_source_serves_on(certified):
    rng = np.random.default_rng(4)
    dim = [encode(ImageEnhance.Brightness(draw_shape("disc", rng)).enhance(0.9)) for _ in range(12)]
    with serve_in_thread([certified]) as server:
        *_, last = [server.client.predict(image, case="dim") for image in dim]
        assert (last.guarantee, last.abstain, last.reasons[-1]) == (None, True, "drifted")
        assert (last.watch.status, last.watch.cause, last.watch.sign.split()[-1]) == ("drifted", "odd_case", "lower")
        assert server.client.predict(dim[0], case="dim").guarantee is None
        assert server.client.predict(shape()[0], case="clean").guarantee
        assert server.client.watch("shapes").status == "ok"


def test_slides_of_real_cells(shared):
    rng = np.random.default_rng(0)
    own, other = (
        rng.permutation(sorted(shared.glob(f"{path}/*/*"))) for path in ("blood-cells/test", "other-laboratory")
    )
    washed = [contrast(0.6)(Image.open(file).convert("RGB")) for file in own[60:120]]
    with serve_in_thread([Predictor("blood-cells")]) as server:
        for case, images, allowed in (
            ("own", own[:60], range(50, 61)),
            ("other", other[:60], range(16)),
            ("washed", washed, range(16)),
        ):
            answers = [server.client.predict(image, case=case) for image in images]
            assert sum(bool(each.guarantee) and not each.abstain for each in answers) in allowed
