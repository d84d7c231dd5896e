"""Write the folder of release b0e4114. It was run once, with that release on the path."""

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
from release import FIRST
from release.surface import write_surface
from support import AMBIGUOUS, CLEAR, FOREIGN, draw_shape, encode, noise, run_cli, write_shapes

SMALL = ("--size", 16, "--arch-option", "base_channels=2", "--batch-size", 16)
LINE = TensorDataset(torch.linspace(-1, 1, 64)[:, None], torch.linspace(0, 2, 64))


def line_trainer(folder):
    torch.manual_seed(0)
    network = BayesianMLP(1, 1, hidden_dims=(8,))
    return Trainer(network, LINE, train_num_steps=30, save_every=20, results_folder=folder)


def freeze_model(data):
    assert run_cli("train", data, "--out", FIRST / "shapes", *SMALL, "--epochs", 4).code == 0
    assert run_cli("calibrate", FIRST / "shapes", data, "--max-error", 0.1, "--max-miss", "disc=0.2").code == 0


def freeze_unfinished_run(data):
    save = ClassifierTrainer.save

    def save_and_stop(trainer, milestone):
        save(trainer, milestone)
        raise SystemExit

    with mock.patch.object(ClassifierTrainer, "save", save_and_stop):
        run_cli("train", data, "--out", FIRST / "unfinished", *SMALL, "--epochs", 2)


def freeze_trainer():
    trainer = line_trainer(FIRST / "line")
    trainer.train()
    torch.save(trainer.ema_model.state_dict(), FIRST / "line/final.pt")


def freeze_answers():
    rng = np.random.default_rng(1)
    pictures = {"disc": draw_shape("disc", rng), "square": draw_shape("square", rng), "noise": noise(16, 16, 3)}
    (FIRST / "images").mkdir()
    for name, picture in pictures.items():
        (FIRST / f"images/{name}.png").write_bytes(encode(picture))
    for example in (CLEAR, AMBIGUOUS, FOREIGN):
        shutil.copy(example, FIRST / "images")
    lines = []
    for model, samples in [("digits", None), ("digits", 7), (FIRST / "shapes", None), (FIRST / "shapes", 300)]:
        predictor = Predictor(model, samples=samples)
        for image in sorted((FIRST / "images").iterdir()):
            answer = predictor.predict(image).model_dump(mode="json")
            lines.append(json.dumps({"image": image.name, "answer": answer}) + "\n")
    (FIRST / "answers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shapes = write_shapes(Path(folder), per_class=300)
        freeze_model(shapes)
        freeze_unfinished_run(shapes)
    freeze_trainer()
    freeze_answers()
    for module in ("client.py", "schema.py", "errors.py"):
        shutil.copy(Path(demur.__file__).with_name(module), FIRST / "client/demur")
    (FIRST / "client/demur/__init__.py").touch()
    write_surface(FIRST)
