"""report.html, in a browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from support import encode, make_model, noise, run_cli, write_shapes
from support.exports import skip_exports

A4_TEXT_WIDTH = 672  # pixels, within the margins


def show(page, model, data, out):
    done = run_cli("evaluate", model, data, "--out", out, "--changed-images", 2)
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
    for part in (".summary h2", "time", "a[href='#mistakes']"):
        expect(page.locator(part)).to_be_in_viewport()
    assert set(map(len, re.findall(r"\.(\d+)%", " ".join(page.locator("td, p").all_inner_texts())))) == {2}


def test_six_images_are_too_few(page, certified_model, tmp_path):
    show(page, certified_model, write_shapes(tmp_path / "data", per_class=3, seed=5), tmp_path)
    expect(page.locator(".summary h2")).to_contain_text("Too few images to tell")
    expect(page.locator(".summary")).not_to_contain_text("misfiled")


@pytest.mark.parametrize("classes", [8, 1000])
def test_nothing_is_hidden_on_a_phone_or_in_print(page, tmp_path, monkeypatch, classes):
    skip_exports(monkeypatch)
    labels = [f"immature granulocyte {number}" for number in range(classes)]
    for number, label in enumerate(labels[:60]):
        (tmp_path / "data" / label).mkdir(parents=True)
        (tmp_path / "data" / label / "a.png").write_bytes(encode(noise(16, 16, 3, seed=number)))
    show(page, make_model(tmp_path / "model", labels), tmp_path / "data", tmp_path)

    expect(page.locator(".summary")).to_contain_text(f"weakest classes are {labels[0]}".removesuffix("0"))
    assert page.locator("tr").count() < 100
    for media, width in (("screen", 390), ("print", A4_TEXT_WIDTH)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        edges = page.eval_on_selector_all("th, td, img", "all => all.map(each => each.getBoundingClientRect().right)")
        assert max(edges) <= width
