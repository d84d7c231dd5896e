"""What several test files need."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from demur.bundle import Architecture, Bundle, Manifest, save_bundle
from demur.bundle.engines import compiled
from demur.cli import main
from demur.images import Preprocessing

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
CLEAR, AMBIGUOUS, FOREIGN = (ROOT / "examples" / f"{name}.png" for name in ("clear", "ambiguous", "foreign"))
WITHOUT_TORCH = (sys.executable, str(Path(__file__).with_name("without_torch.py")))


class Done(NamedTuple):
    code: int
    out: str
    err: str


def run_cli(*args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as exit:
        main([str(arg) for arg in args])
    return Done(exit.value.code, out.getvalue(), err.getvalue())


def run_without_torch(*args):
    done = subprocess.run([*WITHOUT_TORCH, *map(str, args)], capture_output=True, text=True)
    return Done(done.returncode, done.stdout, done.stderr)


def require_program(name):
    return shutil.which(name) or go_without(name)


def go_without(what):
    """CI installs all that the tests need, so there it is a failure."""
    (pytest.fail if os.environ.get("ALL_TESTS") else pytest.skip)(f"needs {what}")


def make_model(folder, labels=("a", "b"), **fields):
    manifest = Manifest(
        architecture=Architecture(name="compact-cnn", options={"base_channels": 4}),
        labels=labels,
        preprocessing=Preprocessing(size=16),
        **fields,
    )
    torch.manual_seed(0)
    save_bundle(compiled(Bundle(folder.name, manifest).with_weights(manifest.new_network())), folder)
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def edit(model, change):
    """Change model.json by hand."""
    fields = json.loads((model / "model.json").read_text())
    change(fields)
    (model / "model.json").write_text(json.dumps(fields))


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def draw_shape(label, rng):
    """A red disc or a blue square, on a noisy grey ground."""
    picture = Image.fromarray(rng.integers(100, 156, (16, 16, 3), np.uint8))
    x, y = rng.integers(1, 7, 2).tolist()
    pen = ImageDraw.Draw(picture)
    if label == "disc":
        pen.ellipse((x, y, x + 8, y + 8), fill=(220, 40, 40))
    else:
        pen.rectangle((x, y, x + 8, y + 8), fill=(40, 40, 220))
    return picture


def write_shapes(folder, per_class, seed=0):
    rng = np.random.default_rng(seed)
    for label in ("disc", "square"):
        (folder / label).mkdir(parents=True)
        for number in range(per_class):
            draw_shape(label, rng).save(folder / label / f"{number}.png")
    return folder


def assert_same_answer(found, released):
    """Every field of a released answer is still there, and each number is within 1e-4."""
    if isinstance(released, dict):
        for name in released:
            assert_same_answer(found[name], released[name])
    elif isinstance(released, list):
        for pair in zip(found, released, strict=True):
            assert_same_answer(*pair)
    else:
        assert found == (pytest.approx(released, abs=1e-4, rel=1e-4) if isinstance(released, float) else released)
