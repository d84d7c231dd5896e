"""train, calibrate, evaluate, predict and rank, for findings and for masks."""

import json
import shutil
from base64 import b64decode

import numpy as np
import pytest
import torch
from PIL import Image

from demur import Predictor
from demur.bundle import load_bundle
from support import edit, make_model, run_cli, run_without_torch
from support.scenes import (
    FINDINGS,
    SMALL_CNN,
    decoded,
    draw_blob,
    draw_scene,
    plain_dice,
    read_table,
    write_blobs,
    write_table,
)


def report(demur, model, data, folder, *flags):
    done = demur("evaluate", model, data, "--out", folder, "--changed-images", 4, *flags)
    return done.out, json.loads((folder / "metrics.json").read_text()), read_table(folder / "predictions.csv")


def test_the_report_measures_the_masks_that_are_served(demur, outliner_model, outliner, blobs, tmp_path):
    said, figures, rows = report(demur, outliner_model, blobs, tmp_path, "--by", "scanner", "--against", outliner_model)
    served = [outliner.predict(blobs.parent / row["file"]) for row in rows]
    truths = [Image.open(blobs.parent / row["true_label"]) for row in rows]
    dice = np.array([plain_dice(decoded(each.mask.png), truth) for each, truth in zip(served, truths, strict=True)])
    answered = np.array([not each.abstain for each in served])

    assert [float(row["dice"]) for row in rows] == pytest.approx(dice)
    assert figures["outlines"]["mean_dice"] == pytest.approx(dice.mean())
    assert (figures["overall"]["coverage"]["count"], figures["overall"]["error"]["count"]) == (
        answered.sum(),
        (dice[answered] < 0.85).sum(),
    )
    scores = np.array([each.uncertainty.value for each in served])
    least_sure = scores > np.quantile(scores, 0.9)
    assert answered.mean() > 0.6 and dice[least_sure].mean() < dice[~least_sure].mean() - 0.02
    assert set(figures["scores"]) == {"variance", "least_confidence", "single_pass"}
    assert sum(each["coverage"]["total"] for each in figures["subgroups"]) == len(rows)
    assert figures["comparison"]["differing"] == 0
    assert "10% of answered outlines have a Dice below 0.85" in said
    assert outliner.info.guarantee.per_group


def test_masks_that_do_not_fit_break_the_promise(outliner_model, tmp_path):
    data = write_blobs(tmp_path / "data", 60, seed=9)
    for file in (tmp_path / "data/masks").iterdir():
        Image.fromarray(np.roll(np.asarray(Image.open(file)), 8, axis=1)).save(file)
    assert (
        run_cli(
            "evaluate", outliner_model, data, "--out", tmp_path / "out", "--changed-images", 0, "--require-kept"
        ).code
        == 3
    )


def test_a_later_calibration_keeps_the_dice_and_an_edit_voids_it(demur, outliner_model, blobs, tmp_path):
    demur(
        "calibrate", outliner_model, blobs, "--max-error", 0.2, "--score", "least_confidence", "--out", tmp_path / "m"
    )
    assert Predictor(tmp_path / "m").info.guarantee.min_dice == 0.85
    assert "Dice below 0.85" in demur("history", tmp_path / "m").out
    edit(tmp_path / "m", lambda fields: fields["certificate"]["guarantee"].update(min_dice=0.95))
    assert Predictor(tmp_path / "m").info.guarantee is None


def test_the_dice_is_remembered_without_a_certificate(demur, outliner_model, blobs, tmp_path):
    model = tmp_path / "m"
    demur("calibrate", outliner_model, blobs, "--min-dice", 0.7, "--max-error", 0.1, "--no-guarantee", "--out", model)
    _, figures, rows = report(demur, model, blobs, tmp_path / "report")
    wrong = [row for row in rows if row["abstain"] == "false" and float(row["dice"]) < 0.7]
    assert (figures["outlines"]["min_dice"], figures["overall"]["error"]["count"]) == (0.7, len(wrong))
    demur("calibrate", model, blobs, "--max-error", 0.2)
    assert Predictor(model).info.guarantee.min_dice == 0.7


def test_predict_writes_masks_without_torch(outliner_model, outliner, tmp_path):
    for seed, name in enumerate(("in/a/1.png", "in/b/1.png", "in/b/1.tif")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        draw_blob(np.random.default_rng(seed))[0].save(tmp_path / name)
    done = run_without_torch(
        "predict", outliner_model, tmp_path / "in", "--masks", tmp_path / "out", "--out", tmp_path / "p.csv"
    )
    assert done.code == 0, done.err
    for row, name in zip(read_table(tmp_path / "p.csv"), ("a/1.png", "b/1.png", "b/1.tif"), strict=True):
        folder = tmp_path / "out" / ("review" if row["abstain"] == "true" else "answered")
        mask = np.asarray(Image.open(folder / f"{name}.png"))
        assert (mask == decoded(outliner.predict(tmp_path / "in" / name).mask.png)).all()
        assert (int(row["pixels_blob"]), row["mm2_blob"]) == (mask.sum(), "")
        assert decoded((folder / f"{name}.variance.png").read_bytes()).shape == (40, 48)


def test_an_outline_that_is_held_back_leaves_the_answers(demur, outliner_model, blobs, tmp_path):
    images = sorted(blobs.parent.glob("images/1?.png"))
    demur("predict", outliner_model, *images, "--masks", tmp_path)
    assert list(tmp_path.glob("answered/*"))
    demur("predict", outliner_model, *images, "--masks", tmp_path, "--threshold", 0)
    answered = {file.name for file in tmp_path.glob("answered/*")}
    held_back = {file.name for file in tmp_path.glob("review/*")}
    assert len(held_back) > 10 and len(answered) + len(held_back) == 20


def test_a_models_own_masks_cannot_certify_it(outliner_model, outliner, tmp_path):
    data = write_blobs(tmp_path / "data", 150, seed=8)
    for row in read_table(data):
        (data.parent / row["mask"]).write_bytes(b64decode(outliner.predict(data.parent / row["path"]).mask.png))
    done = run_cli("calibrate", outliner_model, data, "--max-error", 0.2, "--out", tmp_path / "m")
    assert done.code == 1 and "A model drew 150 masks" in done.err


def test_a_rare_finding_always_abstains_and_blocks_no_other(finder):
    found = finder.predict(draw_scene(np.random.default_rng(0), ["square"]), draws=True)
    assert [(each.label, each.present, each.reasons) for each in found.findings[:2]] == [
        ("disc", False, []),
        ("square", True, []),
    ]
    assert (found.findings[2].abstain, found.abstain, found.reasons) == (True, True, ["uncertified"])
    assert found.findings[2].why_uncertified.startswith("Too few positives")
    assert found.guarantee.findings == ["disc", "square"]
    assert [each.variance for each in found.findings] == pytest.approx(np.var(found.draws, axis=0))
    assert not {"label", "probability", "variance", "classes"} & found.model_dump().keys()


def test_an_unfamiliar_image_abstains_on_every_finding(pair):
    found = pair.predict(Image.new("RGB", (16, 16), "yellow"))
    assert all("unfamiliar" in each.reasons and each.abstain for each in found.findings)


def test_a_threshold_overrides_every_findings_own_and_voids_the_guarantee(pair_model):
    found = Predictor(pair_model, threshold=0).predict(draw_scene(np.random.default_rng(0), ["disc"]))
    assert (found.guarantee, [each.reasons for each in found.findings]) == (None, [["uncertain"]] * 2)


def test_the_report_counts_each_finding_and_leaves_out_the_unknown(demur, finder_model, finder, scenes, tmp_path):
    rows = [[str(scenes.parent / row["path"]), *(row[name] for name in FINDINGS)] for row in read_table(scenes)]
    for row in rows[::3]:
        row[1] = "-1"
    table = write_table(tmp_path / "t.csv", [("path", *FINDINGS), *rows])
    said, figures, listed = report(demur, finder_model, table, tmp_path / "out", "--against", finder_model)

    truth = {row[0]: row[1:] for row in rows}
    served = [(finder.predict(row["file"]).findings, truth[row["file"]]) for row in listed]
    for number, name in enumerate(FINDINGS):
        known = [(findings[number], true[number] == "1") for findings, true in served if true[number] != "-1"]
        counted = figures["findings"][name]
        assert counted["coverage"]["total"] == len(known) == len(served) - counted["unknown"]
        assert counted["coverage"]["count"] == sum(not each.abstain for each, _ in known)
        assert counted["error"]["count"] == sum(not each.abstain and each.present != true for each, true in known)
    assert figures["findings"]["disc"]["unknown"] > 0
    assert "It always abstains on bar" in said and "kept its promise" in said
    assert "of the findings here are unknown" in said


def test_calibrate_warns_where_always_absent_would_do(demur, finder_model, scenes, tmp_path):
    done = demur(
        "calibrate", finder_model, scenes, "--max-error", 0.45, "--max-miss", "disc=0.2", "--out", tmp_path / "m"
    )
    assert '"always absent" would meet the promise for square (' in done.err
    assert "bar: Too few positives" in done.out
    assert Predictor(tmp_path / "m").info.guarantee.max_miss == {"disc": 0.2}


def test_a_bare_rate_is_for_each_finding(pair):
    assert pair.info.guarantee.max_miss == {"disc": 0.2, "square": 0.2}


def test_with_no_finding_certified_nothing_is_written(finder_model, scenes, tmp_path):
    done = run_cli("calibrate", finder_model, scenes, "--max-error", 0.001, "--out", tmp_path / "m")
    assert done.code == 1 and not (tmp_path / "m").exists()
    assert "each is tested with 98.3% confidence" in done.err
    assert "disc: If it answered all 300 images" in done.err and "bar: Too few positives" in done.err


def test_an_unknown_finding_teaches_nothing(demur, scenes, tmp_path):
    """Most squares are left blank. Taken as absent, they would teach that a square is no square."""
    rows = [[scenes.parent / row["path"], row["disc"], row["square"]] for row in read_table(scenes)[:700]]
    for place, row in enumerate(rows):
        row[2] = "" if place % 4 else row[2]
    table = write_table(tmp_path / "t.csv", [("path", "disc", "square"), *rows])
    demur("train", table, "--task", "findings", "--out", tmp_path / "m", *SMALL_CNN)
    assert (
        Predictor(tmp_path / "m").predict(draw_scene(np.random.default_rng(0), ["square"])).findings[1].probability
        > 0.6
    )


@pytest.mark.parametrize(
    ("model", "command", "message"),
    [
        ("outliner_model", "calibrate MODEL BLOBS --max-miss blob=0.1", "task mask takes no --max-miss"),
        ("outliner_model", "calibrate MODEL BLOBS --min-dice 90", "between 0 and 1"),
        ("outliner_model", "calibrate MODEL BLOBS --score entropy", "only the scores"),
        ("finder_model", "calibrate MODEL SCENES --min-dice 0.9", "task findings takes no --min-dice"),
        ("finder_model", "calibrate MODEL SCENES --case-call disc --max-missed-cases 0.1", "takes no --case-call"),
        ("finder_model", "predict MODEL SCENES --masks OUT", "draws no masks"),
        ("finder_model", "evaluate MODEL SCENES --out OUT --against digits", "does the task class"),
        ("finder_model", "train BLOBS --out OUT", "pass --task mask"),
        ("finder_model", "train SCENES --out OUT", "--task findings"),
        ("finder_model", "train BLOBS --task mask --out OUT --crop 0.9", "can take no crop"),
        ("finder_model", "train BLOBS --task mask --out OUT --arch compact-cnn", "gives no map"),
        ("finder_model", "train SCENES --task findings --out OUT --arch compact-unet --size 32", "gives a map"),
    ],
)
def test_what_a_task_cannot_do_is_refused(request, blobs, scenes, tmp_path, model, command, message):
    folder = shutil.copytree(request.getfixturevalue(model), tmp_path / "model")
    names = {"MODEL": folder, "BLOBS": blobs, "SCENES": scenes, "OUT": tmp_path / "out"}
    done = run_cli(*(names.get(word, word) for word in command.split()))
    assert done.code == 1 and message in done.err


@pytest.mark.parametrize(("model", "data"), [("outliner_model", "blobs"), ("finder_model", "scenes")])
def test_rank(request, demur, tmp_path, model, data):
    folder = request.getfixturevalue(data).parent
    files = sorted(folder.glob("images/1?.png")) or sorted(folder.glob("1?.png"))
    demur("rank", request.getfixturevalue(model), *files, "--out", tmp_path / "r.csv")
    scores = [float(list(row.values())[1]) for row in read_table(tmp_path / "r.csv")]
    assert len(scores) == 10 and scores == sorted(scores, reverse=True) and scores[0] > scores[-1]


@pytest.mark.parametrize(
    ("parent", "task", "data", "architecture"),
    [
        ("shapes_model", "findings", "scenes", "compact-cnn"),
        ("shapes_model", "mask", "blobs", "compact-unet"),
        ("finder_model", "class", "shapes", "compact-cnn"),
        ("outliner_model", "findings", "scenes", "compact-cnn"),
        ("outliner_model", None, "blobs", "compact-unet"),
    ],
)
def test_a_trunk_is_carried_across_tasks(request, demur, tmp_path, parent, task, data, architecture):
    before = load_bundle(request.getfixturevalue(parent))
    flags = ("--freeze-backbone", "--epochs", 1, "--augment", "none", *(["--task", task] if task else []))
    demur("train", request.getfixturevalue(data), "--from", before.folder, "--out", tmp_path / "m", *flags)
    after = load_bundle(tmp_path / "m")
    assert (after.manifest.task, after.manifest.architecture.name) == (task or "mask", architecture)
    torch.testing.assert_close(after.network().features.state_dict(), before.network().features.state_dict())


def test_a_timm_trunk_goes_into_a_unet_and_back(demur, blobs, shapes, tmp_path):
    few, quickly = write_blobs(tmp_path / "few", 24), ("--freeze-backbone", "--epochs", 1, "--augment", "none")
    demur("train", shapes, "--arch", "timm:resnet10t", "--size", 32, "--out", tmp_path / "first", *quickly)
    demur(
        "train", few, "--task", "mask", "--from", tmp_path / "first", "--size", 64, "--out", tmp_path / "unet", *quickly
    )
    demur(
        "train",
        shapes,
        "--task",
        "class",
        "--from",
        tmp_path / "unet",
        "--size",
        32,
        "--out",
        tmp_path / "last",
        *quickly,
    )
    first, unet, last = (load_bundle(tmp_path / name) for name in ("first", "unet", "last"))
    assert (unet.manifest.architecture.name, last.manifest.architecture.name) == ("smp:Unet", "timm:resnet10t")
    torch.testing.assert_close(last.network().layer4.state_dict(), first.network().layer4.state_dict())
    assert decoded(Predictor(unet).predict(blobs.parent / "images/0.png").mask.png).shape == (40, 48)


def test_several_classes_of_outline(demur, tmp_path):
    rng = np.random.default_rng(0)

    def draw():
        mask, (x, y) = np.zeros((32, 32), np.uint8), rng.integers(1, 7, 2)
        mask[y : y + 10, x : x + 10], mask[y + 14 : y + 24, x + 12 : x + 24] = 1, 2
        image = np.array([(60, 60, 60), (220, 40, 40), (40, 40, 220)])[mask] + rng.integers(-30, 30, (32, 32, 3))
        return image.astype(np.uint8), mask

    for number in range(150):
        for folder, array in zip(("images", "masks"), draw(), strict=True):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array * (127 if folder == "masks" else 1)).save(
                tmp_path / "data" / folder / f"{number}.png"
            )
    flags = ("--size", 32, "--epochs", 15, "--lr", 0.01, "--arch-option", "base_channels=8", "--augment", "none")
    demur("train", tmp_path / "data", "--task", "mask", "--labels", "red,blue", "--out", tmp_path / "m", *flags)
    image, mask = draw()
    found = Predictor(tmp_path / "m").predict(image).mask
    assert list(found.areas) == ["red", "blue"] and (decoded(found.png) == mask).mean() > 0.95


def test_a_classifiers_folder_names_no_task(tmp_path):
    assert "task" not in json.loads((make_model(tmp_path / "m") / "model.json").read_text())
