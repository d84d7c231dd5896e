import gc
import os
import random
import shutil
import zlib
from functools import cache, partial

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from demur.runtime.engine import onnxruntime
from demur.storage import cache_dir
from support import SHARED, make_model, pages, run_cli, traffic, write_shapes
from support.databases import running_postgres
from support.servers import serve_in_thread
from support.slides import write_slides


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="for new weights, and whatever else a test does not seed")


def pytest_configure():
    """These tests are written for a CPU, and "auto" would take a GPU. `make gpu` does not read this file."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def seed_everything(seed):
    """Left alone, each of these starts from the clock or the system, so that no two runs are alike."""
    for set_seed in (random.seed, np.random.seed, torch.manual_seed, onnxruntime.set_seed):
        set_seed(seed)


def pytest_collectstart(collector):
    seed_everything(collector.config.getoption("seed"))


def pytest_fixture_setup(request):
    seed_everything(request.config.getoption("seed"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Each test has images of its own, since a server that tests share would take the same ones for retries."""
    traffic.start_at(zlib.crc32(item.nodeid.encode(), item.config.getoption("seed")))


def pytest_runtest_call(item):
    seed_everything(item.config.getoption("seed"))


def pytest_collection_finish():
    """With torch and all the tests loaded, each full collection of garbage would take a good part of a second."""
    gc.freeze()
    gc.set_threshold(20_000)
    torch.set_num_threads(1)  # the networks are so small that further threads would only spin


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DEMUR_")]:
            patch.delenv(name)
        patch.setenv("DEMUR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each of some 200 processes would compile Demur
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


@pytest.fixture(scope="session")
def certified_model(shapes_model, tmp_path_factory):
    """At most 2% wrong. It was certified on enough images for a keen drift watch."""
    folder = tmp_path_factory.mktemp("certified")
    data = write_shapes(folder / "data", per_class=400, seed=77)
    done = run_cli("calibrate", shapes_model, data, "--max-error", 0.02, "--out", folder / "shapes")
    assert done.code == 0, done.err
    return folder / "shapes"


@pytest.fixture(scope="session")
def certified(certified_model):
    from demur import Predictor

    return Predictor(certified_model)


@pytest.fixture(scope="session")
def slides(tmp_path_factory):
    return write_slides(tmp_path_factory.mktemp("slides"), discs=[0, 2, 3, 0, 5] * 20, seed=5)


@pytest.fixture(scope="session")
def caller_model(shapes_model, slides, tmp_path_factory):
    """It calls a slide positive once a person has confirmed a disc."""
    folder = tmp_path_factory.mktemp("caller") / "slides"
    flags = ("--max-error", 0.1, "--case-call", "disc", "--max-missed-cases", 0.1)
    done = run_cli("calibrate", shapes_model, slides, *flags, "--out", folder)
    assert done.code == 0, done.err
    return folder


@pytest.fixture(scope="session")
def caller(caller_model):
    from demur import Predictor

    return Predictor(caller_model)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "reviews.db")
    return request.getfixturevalue("postgres").new_database()


def pytest_generate_tests(metafunc):
    """A test of a page runs in both browsers and at both widths, unless its mark `screens` names others."""
    if "screen" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("screens")
        metafunc.parametrize("screen", mark.args if mark else pages.TWO_SCREENS, indirect=True)


@pytest.fixture
def screen(request):
    return pages.SCREENS[request.param]


@pytest.fixture(scope="module")
def browsers():
    """A function that starts each by its name, once."""
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield cache(partial(pages.launch, playwright))


@pytest.fixture
def new_page(browsers, screen):
    """Each is another person's. A script's error, a browser's own dialog or a request to elsewhere fails the test."""
    opened, trouble = [], []

    def open_one(*, on_dialog=lambda dialog: (trouble.append(dialog.message), dialog.dismiss())):
        page = browsers(screen.browser).new_page(viewport=screen.viewport, has_touch=screen.has_touch)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: pages.is_from_a_screenshot(error) or trouble.append(error))
        page.on("request", lambda request: pages.is_local(request.url) or trouble.append(request.url))
        opened.append(page)
        return page

    yield open_one
    for page in opened:
        page.context.close()
    assert trouble == []


@pytest.fixture
def page(new_page):
    return new_page()
