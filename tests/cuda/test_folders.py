"""Model folders on a device, from the predictor to a real server. These need all of Demur's dependencies."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import pytest

from cuda_needs import missing_for_folders

if missing := missing_for_folders():
    pytest.skip(f"needs {', '.join(missing)}", allow_module_level=True)

import psutil

from demur import Predictor
from demur.bundle import engines, load_bundle, locate, save_bundle
from demur.bundle.ensemble import ensemble_of
from demur.errors import ModelError
from demur.images.preprocessing import pack
from demur.runtime.options import SamplerOptions
from demur.sampling.engines import ReplicateEngine
from release import SECOND
from stand_in_gpu import DEVICES, stand_in_unless_cuda
from support import AMBIGUOUS, assert_same_answer, run_cli, write_shapes
from support.servers import serve_in_process

PLAIN, IMAGES = SECOND / "models/plain", sorted((SECOND / "images").iterdir())
ON_CPU, ON_GPU = SamplerOptions(device="cpu"), SamplerOptions(device="cuda")


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch, tmp_path):
    stand_in_unless_cuda(request.param, monkeypatch)
    monkeypatch.setenv("DEMUR_CACHE_DIR", str(tmp_path / "cache"))
    return request.param


def test_a_split_that_was_traced_apart_answers_as_the_cpu_does(device, monkeypatch, caplog):
    asked = []

    def call(function, *args):
        asked.append(function.__name__)
        return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))(*args)))

    # Starting torch once more is left to the server's test.
    monkeypatch.setattr(engines, "Child", lambda: SimpleNamespace(call=call, stop=lambda: asked.append("stop")))
    monkeypatch.setattr(engines, "NICENESS", 0)
    on_gpu = Predictor(PLAIN, options=SamplerOptions(device="cuda", compile_apart=True))
    on_cpu = Predictor(PLAIN, options=ON_CPU)

    assert asked == ["lower_priority", "packed_split", "stop"]
    assert (on_gpu.sampler.engine.name, caplog.text) == ("split on cuda", "")
    assert on_gpu.certificate and on_gpu.on_gpu.replays.recordings
    for image in IMAGES:
        expected = on_cpu.predict(image, draws=True).model_dump()
        assert_same_answer(on_gpu.predict(image, draws=True).model_dump(), expected)
    pixels = on_cpu.read(IMAGES[0])
    mixed = [pack(pixels), pixels / 3]  # as from an 8-bit file and a 16-bit one
    assert on_gpu.assess(mixed).mean == pytest.approx(on_cpu.assess(mixed).mean, abs=1e-4)


def test_an_ensemble_with_views_answers_as_the_cpu_does(device):
    first = load_bundle(PLAIN)
    scaling = dict(first.manifest.preprocessing) | {"mean": (0.3,), "std": (0.7,)}
    second = first.with_weights(first.manifest.new_network()).with_manifest(preprocessing=scaling)
    ensemble = ensemble_of([first, second]).with_manifest(views=("flip",), samples=6)
    on_gpu, on_cpu = (
        Predictor(ensemble, options=SamplerOptions(device=name, engine="replicate")) for name in ("cuda", "cpu")
    )
    assert on_gpu.on_gpu.replays.recordings
    assert_same_answer(*(each.predict(IMAGES[0], draws=True).model_dump() for each in (on_gpu, on_cpu)))


def test_float16_is_certified_and_holds_only_when_served_so(device, monkeypatch, tmp_path):
    if device == "cpu":  # where float16 is slow, and tracing slower
        monkeypatch.setattr("demur.sampling.replaying.GRAPHED_BATCHES", (1,))
        monkeypatch.setattr("demur.calibration.int8.TIMED_TURNS", 1)
        monkeypatch.setattr("demur.sampling.loading.torch_engine", replicating)
    model, data = tmp_path / "half", tmp_path / "data"
    for seed, part in enumerate(["val", "calibration"], start=101):
        write_shapes(data / part, per_class=15, seed=seed)
    flags = ["--max-error", 0.3, "--samples", 8, "--precision", "float16", "--device", "cuda", "--out", model]
    done = run_cli("calibrate", PLAIN, data, "--max-miss", "none", *flags)
    assert done.code == 0, done.err
    assert [line.split()[0] for line in done.out.splitlines() if "ms an image" in line] == ["float16", "float32"]

    half, exact = Predictor(model, options=ON_GPU), Predictor(model, precision="float32", options=ON_CPU)
    answers = list(half.predict_many(data.glob("calibration/*/*.png")))
    assert half.certificate.answered == sum(not answer.abstain for answer in answers)
    assert exact.info.guarantee is None
    assert 1e-7 < abs(half.predict(IMAGES[0]).probability - exact.predict(IMAGES[0]).probability) < 0.05
    with pytest.raises(ModelError, match="float16 needs a CUDA device"):
        Predictor(model, options=ON_CPU)


def replicating(masked, example):
    return ReplicateEngine(masked)


@pytest.mark.parametrize(
    ("model", "device", "remedy"), [("plain", "cpu", "--precision float32"), ("onnx", "cuda", "float32 or int8")]
)
def test_float16_is_refused_before_any_image_is_read(model, device, remedy, tmp_path):
    flags = ["--precision", "float16", "--device", device, "--max-miss", "none", "--out", tmp_path / "half"]
    done = run_cli("calibrate", SECOND / "models" / model, tmp_path / "no such data", *flags)
    assert (done.code, len(done.err.splitlines())) == (1, 1)
    assert "float16 needs a CUDA device" in done.err and remedy in done.err


@pytest.mark.parametrize("device", DEVICES)
def test_a_reload_that_compiles_disturbs_no_request(device, tmp_path):
    folder = shutil.copytree(locate("digits"), tmp_path / "digits")
    expected = Predictor(folder, options=ON_CPU).predict(AMBIGUOUS)
    flags = ["--device", device, "--workers", 2]
    with (
        serve_in_process(folder, *flags, DEMUR_CACHE_DIR=str(tmp_path / "cache")) as server,
        ThreadPoolExecutor(1) as operator,
    ):

        def ask():
            return server.http.post("/predict", content=AMBIGUOUS.read_bytes()).raise_for_status().json()

        save_bundle(load_bundle(folder).without("graph"), folder)
        reload, answers = operator.submit(server.http.post, "/models/digits/reload", timeout=600), []
        while not wait([reload], timeout=0.01 if device == "cuda" else 0.5).done:
            answers.append(ask())
        assert reload.result().status_code == 200
        answers.append(ask())
        lines = [json.loads(line) for line in server.out.read_text().splitlines()]
        processes = [server.process.pid, *(child.pid for child in psutil.Process(server.process.pid).children())]
        have_torch = [pid for pid in processes if "libtorch" in Path(f"/proc/{pid}/maps").read_text()]
        assert "warning" not in server.err.read_text()

    assert len(answers) > 2
    assert [line["decision_id"] for line in lines] == [answer["decision_id"] for answer in answers]
    assert [answer["probability"] for answer in answers] == pytest.approx(
        [expected.probability] * len(answers), abs=1e-4
    )
    assert answers[0]["guarantee"]
    assert have_torch == (processes[:1] if device == "cuda" else [])  # and the compiler has gone
