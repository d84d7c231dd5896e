import shutil

import pytest

from demur import Predictor
from demur.storage import cache_dir
from support import run_cli
from support.scenes import SMALL_CNN, SMALL_UNET, write_blobs, write_scenes


def succeed(*args):
    done = run_cli(*args)
    assert done.code == 0, done.err
    return done


@pytest.fixture
def demur():
    """Runs a command that must succeed, with no attempt at a certificate on record."""
    shutil.rmtree(cache_dir() / "attempts", ignore_errors=True)
    return succeed


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("blobs"), 600)


@pytest.fixture(scope="session")
def outliner_model(tmp_path_factory, blobs):
    folder = tmp_path_factory.mktemp("outliner") / "blobs"
    succeed(
        "train", blobs, "--task", "mask", "--labels", "blob", "--split", "35,15,35,15", "--out", folder, *SMALL_UNET
    )
    succeed("calibrate", folder, blobs, "--min-dice", 0.85, "--max-error", 0.1)
    return folder


@pytest.fixture(scope="session")
def outliner(outliner_model):
    return Predictor(outliner_model)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 1200)


@pytest.fixture(scope="session")
def finder_model(tmp_path_factory, scenes):
    """It is certified for discs and squares, and always abstains on bars."""
    folder = tmp_path_factory.mktemp("finder") / "scenes"
    succeed("train", scenes, "--task", "findings", "--split", "40,10,25,25", "--out", folder, *SMALL_CNN)
    succeed("calibrate", folder, scenes, "--max-error", 0.05)
    return folder


@pytest.fixture(scope="session")
def finder(finder_model):
    return Predictor(finder_model)


@pytest.fixture(scope="session")
def pair_model(tmp_path_factory, scenes, finder_model):
    """Only discs and squares, so it can answer an image in full."""
    folder = tmp_path_factory.mktemp("pair") / "pair"
    succeed(
        "train",
        scenes,
        "--from",
        finder_model,
        "--labels",
        "disc,square",
        "--split",
        "40,10,25,25",
        "--epochs",
        1,
        "--augment",
        "flip",
        "--out",
        folder,
    )
    succeed("calibrate", folder, scenes, "--max-error", 0.05, "--max-miss", 0.2)
    return folder


@pytest.fixture(scope="session")
def pair(pair_model):
    return Predictor(pair_model)
