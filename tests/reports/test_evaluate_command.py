import csv
import json
import re

import numpy as np
import pytest
import torch

from demur.bundle import load_bundle
from support import encode, noise, run_cli


def evaluate(model, data, out, *flags):
    done = run_cli("evaluate", model, data, "--out", out, *flags)
    assert done.code == 0, done.err
    with (out / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return json.loads((out / "metrics.json").read_text()), rows, (out / "report.html").read_text()


def test_the_report_agrees_with_plain_counting_and_keeps_text_as_text(tiny, tiny_model, tmp_path):
    labels, files = tiny.manifest.labels, []
    for number in range(21):
        files.append(tmp_path / "data" / labels[number % 3] / f"<script>{number}.png")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        files[-1].write_bytes(encode(noise(16, 16, 3, seed=number)))
    files[0].with_name("broken.png").write_bytes(b"")
    figures, rows, page = evaluate(tiny_model, tmp_path / "data", tmp_path / "out", "--changed-images", 2)

    served = [(tiny.predict(file, draws=True), file.parent.name) for file in files]
    plain = load_bundle(tiny_model).network()(torch.tensor(np.stack([tiny.read(file) for file in files]))).argmax(1)
    sample_hits = [each.classes[np.argmax(draw)].label == truth for each, truth in served for draw in each.draws]
    assert (figures["cases"], figures["unreadable"], len(rows)) == (21, 1, 21)
    assert figures["accuracy"]["monte_carlo_mean"]["count"] == sum(each.label == truth for each, truth in served)
    assert figures["accuracy"]["dropout_off"]["count"] == int((plain == torch.arange(21) % 3).sum())
    assert figures["accuracy"]["per_sample"] == pytest.approx(np.mean(sample_hits))
    assert figures["overall"]["error"]["count"] == sum(
        each.label != truth and not each.abstain for each, truth in served
    )
    assert np.sum(figures["confusion"], axis=1).tolist() == [7, 7, 7]
    assert set(figures["scores"]) == {"variance", "entropy", "mutual_information", "least_confidence", "single_pass"}

    assert figures["outcome"] == "uncertified"
    assert "promises no error rate" in page
    assert "<script>" not in page
    assert "<img src=x" not in page
    assert all(source.startswith(("data:", "#")) for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_the_same_data_gives_its_test_part(shapes_model, shapes, tmp_path):
    figures, _, page = evaluate(shapes_model, shapes, tmp_path)
    assert (figures["cases"], figures["caveats"]) == (120, [])
    assert figures["left_out"] == {"train": 360, "val": 40, "calibration": 80}
    assert "360 images that trained the model" in page
    assert figures["changes"]["None"]["coverage"] == figures["overall"]["coverage"]
    assert "JPEG quality 20" in page
    assert page.count("<figure>") == 32 + figures["overall"]["error"]["count"]
