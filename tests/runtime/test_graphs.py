import resource
import shutil

import pytest

from demur import Predictor
from demur.bundle import load_bundle, save_bundle
from release import FIRST
from support import CLEAR, ROOT, contents, edit, run_cli, run_without_torch

DISC = FIRST / "images/disc.png"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIRST / "shapes", tmp_path / "shapes")


def assert_one_line(done, *words):
    assert (done.code, len(done.err.splitlines())) == (1, 1), done.err
    assert all(word in done.err for word in words), done.err


def test_compiling_an_older_folder_keeps_its_version_and_frees_it_of_torch(old):
    before = Predictor(old)
    assert_one_line(run_without_torch("predict", old, DISC), "demur compile", "'.[torch]'")
    assert run_cli("compile", old).code == 0
    assert (Predictor(old).info, Predictor(old).certificate) == (before.info, before.certificate)
    assert run_without_torch("predict", old, DISC).out == run_cli("predict", FIRST / "shapes", DISC).out


def test_a_graph_holds_no_path_of_the_machine_that_made_it(model):
    assert str(ROOT).encode() not in load_bundle(model).files["graph"]
    assert b"site-packages" not in load_bundle(model).files["graph"]


DAMAGE = {
    "cut short": lambda model: next(model.glob("graph-*")).write_bytes(b"cut"),
    "missing": lambda model: next(model.glob("graph-*")).unlink(),
    "unloadable": lambda model: save_bundle(load_bundle(model).with_file("graph", b"\x08\x7f"), model),
    "another model's": lambda model: save_bundle(
        load_bundle(model).with_file("graph", load_bundle("digits").files["graph"]), model
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_graph_is_named_with_its_remedy(model, damage):
    DAMAGE[damage](model)
    assert_one_line(run_without_torch("predict", model, DISC), "graph-", ".onnx", "demur compile")


def test_compile_mends_a_damaged_graph(model):
    before = Predictor(model).predict(DISC)
    DAMAGE["cut short"](model)
    assert run_cli("compile", model).code == 0
    assert Predictor(model).predict(DISC) == before


def test_a_graph_never_outlives_what_it_was_compiled_from(model):
    before = Predictor(model).predict(DISC).variance
    edit(model, lambda fields: fields["architecture"].update(dropout=0.7))
    assert Predictor(model).predict(DISC).variance > 2 * before
    bundle = load_bundle(model)
    assert "graph" not in bundle.with_weights(bundle.network()).files


def test_a_compile_that_runs_out_of_room_leaves_the_folder_as_it_was(old):
    before, limits = contents(old), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        done = run_cli("compile", old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_one_line(done, str(old))
    assert contents(old) == before


@pytest.mark.parametrize(
    "command",
    [
        ("compile", "digits"),
        ("train", "data", "--out", "none"),
        ("import", CLEAR, "--arch", "compact-cnn", "--labels", "a,b", "--out", "none"),
        ("predict", "digits", CLEAR, "--engine", "replicate"),
        ("predict", "digits", CLEAR, "--device", "cuda"),
    ],
    ids=lambda command: " ".join(map(str, command))[-20:],
)
def test_what_needs_torch_says_what_to_install(command):
    assert_one_line(run_without_torch(*command), "'.[torch]'")


def test_every_command_that_answers_runs_without_torch(model, shapes, tmp_path):
    for command in (
        ("calibrate", model, shapes, "--max-error", 0.2, "--samples", 70, "--precision", "int8"),
        ("evaluate", model, shapes, "--out", tmp_path / "report", "--changed-images", 4),
        ("rank", model, DISC),
    ):
        done = run_without_torch(*command)
        assert done.code == 0, done.err
