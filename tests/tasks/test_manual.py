"""docs/masks.md and docs/findings.md, command by command, and the bundled fetal-head."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur import Predictor
from support import ROOT, require_program, run_cli
from support.pages import in_chromium_only
from support.scenes import SMALL_UNET, draw_blob, draw_scene, read_table, write_blobs, write_scenes
from support.servers import serve_in_process


def follow(manual, folder, demur, *, smaller, review):
    """Returns what curl got, and the answer that the page shows. The first training gets the flags `smaller`."""
    text, flags = (ROOT / "docs" / manual).read_text(), [smaller, ("--epochs", 1)]
    require_program("curl")
    server = None
    with ExitStack() as running:
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
            program, *words = shlex.split(line)
            if program == "curl":
                answer = json.loads(subprocess.check_output(shlex.split(line.replace(":8000", f":{server.port}"))))
                review(server.url)
            elif words[0] == "serve":
                server = running.enter_context(serve_in_process(*words[1:], cwd=folder, DEMUR_AUDIT_RATE="1"))
                for file in sorted((folder / "new").glob("more*")):
                    server.http.post("/predict", content=file.read_bytes())
            else:
                demur(*words, *(flags.pop(0) if words[0] == "train" else ()))
    [shown] = re.findall(r"```json\n(.*?)```", text, re.DOTALL)
    return answer, json.loads(shown.replace(", …", ""))


def assert_has_the_fields(answer, shown):
    if isinstance(shown, dict):
        for name in shown:
            assert_has_the_fields(answer[name], shown[name])
    elif shown and isinstance(shown, list) and isinstance(shown[0], dict):
        assert_has_the_fields(answer[0], shown[0])


def reviewing(page, keys):
    def review(url):
        page.goto(f"{url}/review")
        for given in range(4):
            expect(page.locator("#progress")).to_contain_text(f"{4 - given} waiting")
            page.wait_for_selector(f'#desk[data-decision]:not([data-decision="{review.last}"]) #labels button')
            review.last = page.get_attribute("#desk", "data-decision")
            for key in keys:
                page.keyboard.press(key)
        expect(page.locator("#empty")).to_be_visible()

    review.last = None
    return review


@in_chromium_only
def test_the_manual_for_masks(page, demur, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blobs(tmp_path / "scans", 800, seed=3)
    (tmp_path / "new").mkdir()
    for seed, name in enumerate(("scan", "more1", "more2", "more3")):
        draw_blob(np.random.default_rng(seed))[0].save(tmp_path / f"new/{name}.png")
    answer, shown = follow("masks.md", tmp_path, demur, smaller=SMALL_UNET, review=reviewing(page, ["a"]))
    assert_has_the_fields(answer, shown)
    assert answer["guarantee"].items() >= shown["guarantee"].items()
    assert len(read_table(tmp_path / "reviewed/labels.csv")) == len(read_table(tmp_path / "areas.csv")) == 4
    assert Predictor(tmp_path / "heads-2").info.labels == ["background", "head"]


@in_chromium_only
def test_the_manual_for_findings(page, demur, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "cells", 900, seed=3)
    (tmp_path / "new").mkdir()
    for seed, name in enumerate(("cell", "more1", "more2", "more3")):
        draw_scene(np.random.default_rng(seed), ["disc"]).save(tmp_path / f"new/{name}.png")
    smaller = ("--epochs", 3, "--augment", "none")
    answer, shown = follow("findings.md", tmp_path, demur, smaller=smaller, review=reviewing(page, ["1", "Enter"]))
    assert_has_the_fields(answer, shown)
    assert answer["guarantee"]["findings"] == ["disc", "square"]
    assert {(row["disc"], row["square"]) for row in read_table(tmp_path / "reviewed/labels.csv")} == {("1", "0")}
    assert Predictor(tmp_path / "signs-2").info.task == "findings"


def test_fetal_head_is_small_and_certified():
    predictor = Predictor("fetal-head")
    assert (predictor.info.guarantee.min_dice, predictor.info.guarantee.max_error) == (0.9, 0.05)
    assert sum(file.stat().st_size for file in predictor.folder.iterdir()) < 4e6
    assert "CC BY 4.0" in predictor.info.credit
    assert "unfamiliar" in predictor.predict(Image.linear_gradient("L")).reasons


def test_fetal_head_does_what_its_card_says(shared, demur, tmp_path):
    demur("evaluate", "fetal-head", shared / "fetal-heads", "--out", tmp_path, "--changed-images", 0, "--no-galleries")
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert (figures["cases"], figures["overall"]["error"]["count"]) == (101, 0)
    assert figures["outlines"]["mean_dice"] == pytest.approx(0.976, abs=0.001)
    assert figures["overall"]["coverage"]["value"] > 0.9

    foreign = [*sorted(shared.glob("blood-cells/test/*/*"))[::10], *shared.glob("wounds/validation/images/*")]
    assert all("unfamiliar" in each.reasons for each in Predictor("fetal-head").predict_many(foreign))


def test_the_chest_xrays_go_through_as_shipped_and_certify_nothing(shared, demur, tmp_path):
    table = shared / "chest-xrays/Data_Entry_2017_v2020.csv"
    demur("train", table, "--task", "findings", "--size", 32, "--epochs", 1, "--out", tmp_path / "m")
    assert len(Predictor(tmp_path / "m").info.labels) == 14
    done = run_cli("calibrate", tmp_path / "m", table, "--max-error", 0.05)
    assert done.code == 1 and "Hernia: Too few positives" in done.err and '"always absent"' in done.err
