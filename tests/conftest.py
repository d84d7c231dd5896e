import os
import shutil

import pytest

from demur.storage import cache_dir
from support import SHARED, make_model, run_cli, write_shapes
from support.servers import serve_in_thread


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DEMUR_")]:
            patch.delenv(name)
        patch.setenv("DEMUR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """An untrained colour model whose labels are hostile to pages, metrics and spreadsheets."""
    labels = ["<img src=x onerror=alert(1)>", '=1+1"\\', "naïve"]
    return make_model(tmp_path_factory.mktemp("models") / "tiny", labels)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), per_class=300)


@pytest.fixture(scope="session")
def shapes_model(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("trained") / "shapes"
    done = run_cli(
        "train",
        shapes,
        "--out",
        folder,
        "--size",
        16,
        "--epochs",
        8,
        "--arch-option",
        "base_channels=8",
        "--augment",
        "shift",
    )
    assert done.code == 0, done.err
    return folder


@pytest.fixture
def model(shapes_model, tmp_path):
    """A trained model to change, on which no calibration has been attempted."""
    shutil.rmtree(cache_dir() / "attempts", ignore_errors=True)
    return shutil.copytree(shapes_model, tmp_path / "model")


@pytest.fixture(scope="session")
def digits():
    from demur import Predictor

    return Predictor("digits")


@pytest.fixture(scope="session")
def tiny(tiny_model):
    from demur import Predictor

    return Predictor(tiny_model)


@pytest.fixture(scope="session")
def server(digits, tiny):
    with serve_in_thread([digits, tiny]) as running:
        yield running
