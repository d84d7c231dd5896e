"""report.html, in a browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from support import encode, make_model, noise, run_cli, write_shapes
from support.exports import skip_exports
from support.pages import in_chromium_only
from support.reports import assert_fits_a4, assert_fits_a_phone
from support.scenes import write_table


def show(page, model, data, out, *flags):
    done = run_cli("evaluate", model, data, "--out", out, "--changed-images", 2, *flags)
    assert done.code == 0, done.err
    page.set_content((out / "report.html").read_text())


def test_misfiled_images_a_tie_and_what_was_left_out(page, certified_model, shapes, tmp_path):
    data = write_shapes(tmp_path / "data", per_class=40, seed=5)
    for old, new in (("disc", "was"), ("square", "disc"), ("was", "square")):
        (data / old).rename(data / new)
    (data / "disc/broken.png").write_text("text")
    for number, used in enumerate(sorted((shapes / "disc").iterdir())[:4]):
        shutil.copy(used, data / f"disc/used{number}.png")
    show(page, certified_model, data, tmp_path)

    expect(page.locator(".summary")).to_contain_text("They may be misfiled")
    expect(page.locator("#mistakes + p")).to_contain_text(re.compile(r"48 of \d\d.*predictions.csv", re.DOTALL))
    expect(page.locator("tr", has_text="broken.png")).to_contain_text("not an image")
    expect(page.locator("#left-out ~ table")).to_contain_text("trained the model")
    assert "broken.png" in (tmp_path / "left-out.csv").read_text()
    page.set_viewport_size({"width": 1280, "height": 720})
    for part in (".summary h2", "time", "a[href='#mistakes']"):
        expect(page.locator(part)).to_be_in_viewport()
    assert set(map(len, re.findall(r"\.(\d+)%", " ".join(page.locator("td, p").all_inner_texts())))) == {2}


@pytest.fixture(params=[(16, "immature granulocyte "), (3, "W" * 80), (1000, "cell ")], ids=["16", "long", "1000"])
def crowded(request, page, tmp_path, monkeypatch):
    """The page, with the report of an untrained model. The names of its files and subgroups have nowhere to wrap."""
    skip_exports(monkeypatch)
    classes, stem = request.param
    labels, column = [f"{stem}{number}" for number in range(classes)], "scanner" * 10
    rows = [("path", "label", column)]
    for number in range(100):
        name = f"{'1.2.840.113619' * 6}.{number}.png"
        (tmp_path / name).write_bytes(encode(noise(16, 16, 3, seed=number)))
        rows.append((name, labels[number % classes], "WM"[number % 2] * 60))
    model = make_model(tmp_path / ("model" * 15), labels, policy={"threshold": 1})
    show(page, model, write_table(tmp_path / "labels.csv", rows), tmp_path, "--by", column, "--against", model)
    return page


def test_nothing_is_cut_off_on_a_phone(crowded):
    assert_fits_a_phone(crowded)
    expect(crowded.locator(".summary")).to_contain_text("Its weakest classes are")
    expect(crowded.locator(".mix-ups")).to_be_visible()
    expect(crowded.locator(".plot")).to_have_count(3)
    assert crowded.locator("tr").count() < 110


@in_chromium_only
def test_nothing_is_cut_off_in_print(crowded):
    assert_fits_a4(crowded)
    expect(crowded.locator(".signature")).to_be_visible()
    expect(crowded.locator(".confusion:visible, .mix-ups:visible")).to_have_count(1)
