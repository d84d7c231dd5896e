"""On few images a report says once that they are too few, says how many it takes, and claims nothing else."""

import json
import math
import re
from itertools import count
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.stats import binom

from demur.certify.outcome import Examination, all_together
from support import draw_shape, noise, run_cli
from support.pages import in_chromium_only
from support.reports import assert_says_too_few_once
from support.scenes import read_table, write_table
from support.slides import write_slides
from support.traffic import OTHER

pytestmark = in_chromium_only  # these are about its words


def flawless_answers_for(rate, risk=0.05):
    """A model that errs at `rate` gets through so many with no mistake only by a chance of `risk`."""
    return math.ceil(math.log(risk) / math.log(1 - rate))


class Report(NamedTuple):
    said: str
    figures: dict


@pytest.fixture
def write_images(tmp_path, certified):
    """A table of shapes that the model answers. The first `wrong` have the other label."""

    def write(images, *, wrong=0, patients=None):
        rng, rows = np.random.default_rng(3), []
        while len(rows) < images:
            number = len(rows)
            label = ("disc", "square")[number % 2]
            picture = draw_shape(label, rng)
            if certified.predict(picture).abstain:
                continue
            picture.save(tmp_path / f"{number}.png")
            patient = [f"p{number % patients}"] if patients else []
            rows.append([f"{number}.png", OTHER[label] if number < wrong else label, "AB"[number % 4 < 2], *patient])
        header = ["path", "label", "scanner", *(["patient"] if patients else [])]
        return write_table(tmp_path / "labels.csv", [header, *rows])

    return write


@pytest.fixture
def show(page, certified_model, tmp_path):
    def run(data, *flags, model=certified_model):
        done = run_cli("evaluate", model, data, "--out", tmp_path / "report", "--changed-images", 0, *flags)
        assert done.code == 0, done.err
        page.set_content((tmp_path / "report/report.html").read_text())
        return Report(done.out, json.loads((tmp_path / "report/metrics.json").read_text()))

    return run


@pytest.mark.parametrize("images", [6, 30])
def test_with_none_wrong_it_says_how_many_more_would_pass(page, show, write_images, shapes_model, images):
    said, figures = show(write_images(images), "--by", "scanner", "--against", shapes_model)
    needed = flawless_answers_for(0.02)
    assert_says_too_few_once(page, said)
    assert f"it takes about {needed} to pass, which is {needed - images} more" in said
    assert (figures["least_needed"], figures["more_needed"]) == (needed, needed - images)
    assert "none is shown to break" not in said
    expect(page.locator(".gallery img")).to_have_count(images)


def test_one_image_lacks_a_class_too(page, show, write_images):
    said, _ = show(write_images(1))
    assert_says_too_few_once(page, said)
    assert f"To pass takes at least {flawless_answers_for(0.02)}," in said
    assert "No image here is of square" in said


def test_with_one_wrong_a_few_more_would_fail_it_and_not_pass_it(page, show, write_images):
    said, figures = show(write_images(6, wrong=1))
    to_fail = next(images for images in count(6) if binom.sf(round(images / 6) - 1, images, 0.02) <= 0.05)
    assert_says_too_few_once(page, said)
    assert figures["more_needed"] == to_fail - 6
    assert f"about {to_fail - 6} more would show a promise broken" in said
    assert f"To pass takes at least {flawless_answers_for(0.02)}," in said


def test_with_none_answered_there_is_no_rate_to_go_by(page, show, write_images, tmp_path):
    table = write_images(6)
    for number in range(6):
        Image.fromarray(noise(16, 16, 3, seed=number)).save(tmp_path / f"{number}.png")
    said, figures = show(table)
    assert figures["overall"]["coverage"]["count"] == 0
    assert_says_too_few_once(page, said)
    assert f"takes at least {flawless_answers_for(0.02)} more" in said
    assert "rates seen" not in said
    expect(page.locator("figcaption")).to_contain_text(["sent to a person"] * 6)


def test_the_ranges_of_one_patient_are_those_of_one_image(page, show, write_images):
    said, figures = show(write_images(120, patients=1))
    assert_says_too_few_once(page, said)
    assert "The evidence is 1 patient." in said
    for rates in (figures["overall"], figures["classes"]["disc"]):
        assert rates["error"]["high"] == pytest.approx(0.975, abs=0.01)


def test_with_no_certificate_no_subgroup_has_a_promise_to_tell_of(page, show, write_images, shapes_model):
    said, _ = show(write_images(6, wrong=1), "--by", "scanner", model=shapes_model)
    assert_says_too_few_once(page, said)
    assert f"it takes {flawless_answers_for(0.05)} to show a rate of at most 5%" in said
    assert "guarantee" not in page.inner_text("body")
    expect(page.locator(".subgroups thead th")).to_have_count(3)


def test_few_cases(page, show, caller_model, tmp_path):
    said, figures = show(write_slides(tmp_path / "slides", [0, 2] * 3, seed=9), model=caller_model)
    assert_says_too_few_once(page, said)
    # Only every other case is positive, and so bears on the promise that few are missed.
    assert figures["more_needed"] + 6 == pytest.approx(2 * flawless_answers_for(0.1), abs=1)


def test_a_few_wrong_answers_can_be_enough_to_fail(page, show, write_images):
    said, figures = show(write_images(6, wrong=3))
    assert figures["outcome"] == "broken"
    assert "too few" not in page.inner_text("body").lower()
    assert "weakest" not in said


def test_a_broken_subgroup_leaves_no_hope_that_more_images_would_pass(page, show, write_images):
    table = write_images(120, wrong=3)
    rows = [[row["path"], row["label"], "old" if number < 3 else "new"] for number, row in enumerate(read_table(table))]
    said, _ = show(write_table(table, [["path", "label", "scanner"], *rows]), "--by", "scanner")
    assert said.startswith("The guarantee does not hold for scanner old.")
    assert "Over all images: These images cannot tell" in said
    assert "to pass" not in said.lower()
    expect(page.locator(".record")).to_contain_text("Failed.")


def test_just_enough_pass_while_each_subgroup_is_too_small(page, show, write_images):
    said, figures = show(write_images(flawless_answers_for(0.02)), "--by", "scanner")
    assert (figures["outcome"], figures["overall"]["error"]["high"] > 0.02) == ("kept", True)
    assert "expect between" not in said
    assert re.findall("too few [^.]*", page.inner_text("body").lower()) == [
        "too few images to tell for scanner a and scanner b"
    ]
    assert f"A subgroup takes at least {flawless_answers_for(0.02, risk=0.05 / 2)} that" in said


def test_one_finding_that_would_break_settles_them_all():
    passing, nearly_passed = (Examination("inconclusive", more_needed=more) for more in (140, 20))
    failing = Examination("inconclusive", more_needed=3, trend="broken")
    assert all_together([passing, nearly_passed]) == passing
    assert all_together([passing, failing]) == failing
