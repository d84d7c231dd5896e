"""report.html for findings and for masks, in a browser."""

import pytest
from playwright.sync_api import expect

from support.pages import in_chromium_only
from support.reports import assert_fits_a4, assert_fits_a_phone, assert_says_too_few_once
from support.scenes import write_blobs, write_scenes

TASKS = {"findings": ("finder_model", write_scenes), "mask": ("outliner_model", write_blobs)}


@pytest.fixture(params=TASKS)
def show(request, page, demur, tmp_path):
    fixture, write_images = TASKS[request.param]
    model = request.getfixturevalue(fixture)

    def run(images):
        data = write_images(tmp_path / "data", images, seed=4)
        done = demur("evaluate", model, data, "--against", model, "--out", tmp_path, "--changed-images", 2)
        page.set_content((tmp_path / "report.html").read_text())
        return done.out

    return run


@in_chromium_only
@pytest.mark.parametrize("images", [1, 6])
def test_few_images_are_too_few_once(page, show, images):
    said = show(images)
    assert_says_too_few_once(page, said)
    expect(page.locator(".summary p").first).to_contain_text("takes")


def test_it_fits_a_phone(page, show):
    show(100)
    assert_fits_a_phone(page)


@in_chromium_only
def test_it_fits_a4_in_print(page, show):
    show(100)
    assert_fits_a4(page)
