"""Write `frozen/`. It was run once, with release b0e4114 on the path. Later releases get a folder of their own."""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.data import TensorDataset

import demur
from demur import BayesianMLP, Predictor, Trainer
from demur.training.classifier import ClassifierTrainer
from release.surface import surface
from support import AMBIGUOUS, CLEAR, FOREIGN, draw_shape, encode, noise, run_cli, write_shapes

FROZEN = Path(__file__).with_name("frozen")
SMALL = ("--size", 16, "--arch-option", "base_channels=2", "--batch-size", 16)
LINE = TensorDataset(torch.linspace(-1, 1, 64)[:, None], torch.linspace(0, 2, 64))


def line_trainer(folder):
    torch.manual_seed(0)
    network = BayesianMLP(1, 1, hidden_dims=(8,))
    return Trainer(network, LINE, train_num_steps=30, save_every=20, results_folder=folder)


def freeze_model(data):
    assert run_cli("train", data, "--out", FROZEN / "shapes", *SMALL, "--epochs", 4).code == 0
    assert run_cli("calibrate", FROZEN / "shapes", data, "--max-error", 0.1, "--max-miss", "disc=0.2").code == 0


def freeze_unfinished_run(data):
    save = ClassifierTrainer.save

    def save_and_stop(trainer, milestone):
        save(trainer, milestone)
        raise SystemExit

    with mock.patch.object(ClassifierTrainer, "save", save_and_stop):
        run_cli("train", data, "--out", FROZEN / "unfinished", *SMALL, "--epochs", 2)


def freeze_trainer():
    trainer = line_trainer(FROZEN / "line")
    trainer.train()
    torch.save(trainer.ema_model.state_dict(), FROZEN / "line/final.pt")


def freeze_answers():
    rng = np.random.default_rng(1)
    pictures = {"disc": draw_shape("disc", rng), "square": draw_shape("square", rng), "noise": noise(16, 16, 3)}
    (FROZEN / "images").mkdir()
    for name, picture in pictures.items():
        (FROZEN / f"images/{name}.png").write_bytes(encode(picture))
    for example in (CLEAR, AMBIGUOUS, FOREIGN):
        shutil.copy(example, FROZEN / "images")
    lines = []
    for model, samples in [("digits", None), ("digits", 7), (FROZEN / "shapes", None), (FROZEN / "shapes", 300)]:
        predictor = Predictor(model, samples=samples)
        for image in sorted((FROZEN / "images").iterdir()):
            answer = predictor.predict(image).model_dump(mode="json")
            lines.append(json.dumps({"image": image.name, "answer": answer}) + "\n")
    (FROZEN / "answers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shapes = write_shapes(Path(folder), per_class=300)
        freeze_model(shapes)
        freeze_unfinished_run(shapes)
    freeze_trainer()
    freeze_answers()
    for module in ("client.py", "schema.py", "errors.py"):
        shutil.copy(Path(demur.__file__).with_name(module), FROZEN / "client/demur")
    (FROZEN / "client/demur/__init__.py").touch()
    entries = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items()]
    (FROZEN / "surface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
