"""Masks and findings on a device, and training for every task. These need all of Demur's dependencies."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cuda_needs import missing_for_folders

if missing := missing_for_folders():
    pytest.skip(f"needs {', '.join(missing)}", allow_module_level=True)

from demur import Predictor
from demur.bundle import load_bundle
from demur.runtime.options import SamplerOptions
from release import SECOND
from stand_in_gpu import DEVICES, needs_a_gpu, stand_in_unless_cuda
from support import assert_same_answer, run_cli, write_shapes
from support.scenes import SMALL_CNN, SMALL_UNET, write_blobs, write_scenes

ON_CPU, ON_GPU = SamplerOptions(device="cpu"), SamplerOptions(device="cuda")

TRAININGS = {  # by task: what writes its data, and the flags of `train`
    "class": (lambda folder: write_shapes(folder, per_class=300), SMALL_CNN),
    "findings": (lambda folder: write_scenes(folder, 1200), SMALL_CNN),
    "mask": (lambda folder: write_blobs(folder, 600), SMALL_UNET),
}


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    stand_in_unless_cuda(request.param, monkeypatch)
    return request.param


def run_apart(*args):
    """accelerate keeps to one device for the life of a process."""
    done = subprocess.run([sys.executable, "-m", "demur", *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr


def test_an_outline_is_the_cpus_and_keeps_its_certificate(device, caplog):
    on_gpu, on_cpu = (Predictor("fetal-head", options=options) for options in (ON_GPU, ON_CPU))
    assert (on_gpu.sampler.engine.name, caplog.text) == ("split on cuda", "")
    assert on_gpu.certificate

    side = on_cpu.manifest.preprocessing.size
    radius = np.hypot(*np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
    bright_ring = np.where(abs(radius - 0.6) < 0.04, 220, 40).astype(np.uint8)
    found, expected = (each.assess([each.read(bright_ring)]).outlines[0] for each in (on_gpu, on_cpu))
    assert 0.1 < expected.mean[1].mean() < 0.9
    for name in expected._fields:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4, err_msg=name)


def test_findings_are_the_cpus(device):
    bundle = load_bundle(SECOND / "models/plain").with_manifest(task="findings", activation="sigmoid", certificate=None)
    on_gpu, on_cpu = (Predictor(bundle, options=options) for options in (ON_GPU, ON_CPU))
    assert on_gpu.sampler.engine.name == "split on cuda"
    for image in sorted((SECOND / "images").iterdir()):
        assert_same_answer(*(each.predict(image, draws=True).model_dump() for each in (on_gpu, on_cpu)))


@needs_a_gpu
@pytest.mark.parametrize("task", TRAININGS)
def test_training_repeats_and_a_gpus_certificate_holds_on_a_cpu(task, tmp_path, monkeypatch):
    monkeypatch.setenv("DEMUR_CACHE_DIR", str(tmp_path / "cache"))
    write_data, flags = TRAININGS[task]
    data, first, second = write_data(tmp_path / "data"), tmp_path / "first", tmp_path / "second"

    def train(out):
        run_apart("train", data, "--task", task, "--split", "40,10,35,15", "--device", "cuda", "--out", out, *flags)
        return load_bundle(out).files["weights"]

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(train, [first, second]))) == 1
    promise = ["--min-dice", 0.8] if task == "mask" else []
    done = run_cli("calibrate", first, data, "--max-error", 0.1, *promise, "--device", "cuda")
    assert done.code == 0, done.err
    assert Predictor(first, options=ON_CPU).certificate
