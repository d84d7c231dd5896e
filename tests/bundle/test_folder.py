import json
import shutil

import pytest

from demur import BayesianCNN, Predictor
from demur.bundle import BUNDLED, folder, load_bundle, locate, save_bundle
from demur.errors import ModelError
from demur.sampling import SamplerOptions
from support import CLEAR, contents, run_cli


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(locate("digits"), tmp_path / "copy")


def edit(model, **changes):
    path = model / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_are_small_and_certified(name):
    assert load_bundle(name).manifest.valid_certificate
    assert (
        sum(file.stat().st_size for file in locate(name).iterdir()) < 8_000_000
    )  # the weights, and the graph that repeats them


def test_saving_and_loading_loses_nothing(copy, tmp_path):
    save_bundle(load_bundle(copy), tmp_path / "again")
    first, second = load_bundle(copy), load_bundle(tmp_path / "again")
    assert (first.manifest, first.files) == (second.manifest, second.files)


DAMAGE = {
    "format 7": lambda model: edit(model, format=7),
    "not valid JSON": lambda model: (model / "model.json").write_text("{"),
    "labels": lambda model: edit(model, labels=["one"]),
    "checksum": lambda model: next(model.glob("weights-*")).write_bytes(b"cut"),
    "No such file": lambda model: next(model.glob("familiarity-*")).unlink(),
    "no weights": lambda model: edit(model, files={}),
    "do not fit": lambda model: edit(model, labels=["a", "b"]),
    "neither a folder": lambda model: (model / "model.json").unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_folder_stops_the_start_with_one_line(copy, cause):
    DAMAGE[cause](copy)
    done = run_cli("serve", copy, "--port", 0)
    assert done.code == 1
    assert cause in done.err
    assert len(done.err.splitlines()) == 1


def test_an_interrupted_save_leaves_the_old_model(copy, monkeypatch):
    old, before, write = load_bundle(copy), contents(copy), folder.atomic_write

    def fail_at_the_manifest(path):
        if path.name == "model.json":
            raise OSError("No space left on device")
        return write(path)

    monkeypatch.setattr(folder, "atomic_write", fail_at_the_manifest)
    with pytest.raises(OSError, match="No space"):
        save_bundle(old.with_weights(old.manifest.new_network()), copy)
    assert contents(copy) == before


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"samples": 49}, {"activation": "sigmoid"}, {"preprocessing": {"size": 28}}, {"precision": "tf32"}],
)
def test_any_change_to_the_answers_voids_the_certificate(copy, change):
    edit(copy, credit="Someone else")
    assert load_bundle(copy).manifest.valid_certificate
    edit(copy, **change)
    assert load_bundle(copy).manifest.valid_certificate is None


@pytest.mark.parametrize("override", [{"samples": 10}, {"threshold": 0.2}])
def test_an_override_nulls_the_guarantee_with_a_warning(digits, override, caplog):
    prediction = Predictor("digits", **override).predict(CLEAR)
    assert prediction.guarantee is None
    assert prediction.model.version != digits.info.version
    assert "guarantee is null" in caplog.text
    assert Predictor("digits", samples=50).predict(CLEAR) == digits.predict(CLEAR)


def test_changed_code_nulls_the_guarantee(monkeypatch):
    monkeypatch.setitem(BayesianCNN.__init__.__kwdefaults__, "fc_dropout_rate", 0.3)
    assert Predictor("digits", options=SamplerOptions(engine="replicate")).info.guarantee is None
    monkeypatch.undo()
    assert Predictor("digits", options=SamplerOptions(engine="replicate")).info.guarantee is not None


def test_lower_precision_needs_a_gpu():
    with pytest.raises(ModelError, match="needs a CUDA device"):
        Predictor("digits", precision="tf32", options=SamplerOptions(device="cpu"))
