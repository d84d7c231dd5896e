"""The manual, typed into a shell block by block. Most pages begin in the folder that the tutorial makes."""

import hashlib
import json
import re
import shutil
import socket
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest
import timm
import torch
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from demur import Predictor
from demur.client import Client
from demur.service import Settings, create_app
from demur.service.routes.v2 import v2_routers
from release import FIRST, SECOND
from support import FOREIGN, ROOT, require_program, run_cli
from support.manual import PAGES, Reader, blocks_of
from support.pages import in_chromium_only, open_triage, read
from support.records import FOR_EVER, load_the_release

# These need more than a shell. Each test runs every block of that language on its page.
ELSEWHERE = {
    "docs/findings.md": ("tests/tasks/test_manual.py", "sh"),
    "docs/masks.md": ("tests/tasks/test_manual.py", "sh"),
    "docs/hospital.md": ("tests/hospital/test_manual.py", "sh"),
    "docs/moving.md": ("tests/test_moving.py", "sh"),
    "docs/library.md": ("tests/deploy/test_install.py", "python"),
}
# Each has a test below, which is named after it.
WITH_THEIR_OWN_TEST = ("readme", "tutorial", "requests", "review", "models", "database", "upgrading")
IN_THE_SHELL_ALONE = [
    page
    for page in PAGES
    if page not in ELSEWHERE
    and Path(page).stem.lower() not in WITH_THEIR_OWN_TEST
    and any(block.is_run for block in blocks_of(page))
]
TUTORIAL = blocks_of("docs/tutorial.md")
UNTIL_CERTIFIED = 1 + next(place for place, block in enumerate(TUTORIAL) if block.text.startswith("demur calibrate"))
SMALL_NETWORK = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[N, 3, 224, 224] x) => (float[N, 2] y) <float[3, 2] matrix = {1, -1, 2, 0, -2, 1}> {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (x)
        y = MatMul (means, matrix)
    }
"""


def offline_pip(folder):
    """Variables under which pip finds all of Demur's dependencies installed, and Demur itself not."""
    folder.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("demur", "__pycache__")) and entry.suffix != ".pth":
            (folder / entry.name).symlink_to(entry)
    return {"PYTHONPATH": str(folder), "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "false"}  # which turns it off


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    """A reader who began beside a copy of the repository, and has followed the tutorial to its certificate."""
    home = tmp_path_factory.mktemp("home")
    (home / "demur").symlink_to(ROOT)
    with Reader(home, **offline_pip(home / "packages")) as reader:
        reader.follow(TUTORIAL[:UNTIL_CERTIFIED])
    assert shutil.which("demur", path=reader.variables["PATH"]) == str(reader.folder / ".venv/bin/demur")
    return reader


@pytest.fixture
def reader(newcomer, tmp_path):
    """Another, in a copy of that folder, who uses the Demur that the first has installed."""
    folder = tmp_path / "first-model"
    shutil.copytree(newcomer.folder / "my-model", folder / "my-model")
    for name in (".venv", "demo", "../demur"):
        (folder / name).symlink_to(newcomer.folder / name)
    with Reader(folder, **{name: newcomer.variables[name] for name in ("PATH", "PYTHONPATH")}) as reader:
        yield reader


def test_every_page_with_commands_is_followed():
    for page, (test, language) in ELSEWHERE.items():
        assert Path(page).name in (ROOT / test).read_text()
        assert {block.language for block in blocks_of(page) if block.is_run} == {language}
    assert [name for name in WITH_THEIR_OWN_TEST if f"test_{name}" not in globals()] == []
    assert [page for page in PAGES if page.startswith("models/") and any(b.is_run for b in blocks_of(page))] == []


@in_chromium_only
def test_tutorial(reader, page, shapes):
    def review_the_slide():
        open_triage(page, reader.server.url)
        page.set_input_files("#folder", reader.folder / "demo/new/S-17")
        page.click("#case-send")
        read(page, "y")
        expect(page.locator("#result h2")).to_have_text("Positive for parasitized")

    (reader.folder / "my-images").symlink_to(shapes)
    reader.swapped["train my-images"] = "train my-images --size 16 --epochs 8"
    reader.follow(TUTORIAL[UNTIL_CERTIFIED:], by_hand={"press `Y` to confirm": review_the_slide})
    own = reader.server.http.post("/predict", content=(shapes / "disc/0.png").read_bytes()).json()
    assert (own["model"]["name"], own["guarantee"]["max_error"]) == ("own-model", 0.05)
    assert "unfamiliar" in Predictor(reader.folder / "my-model").predict(FOREIGN).reasons


def test_readme(tmp_path):
    """`make run` finds Demur installed. test_install.py checks the figures that the first screen shows."""
    require_program("make")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/demur").symlink_to(Path(sys.executable).with_name("demur"))
    (tmp_path / ".venv/.with-nothing").touch()
    in_the_tutorial = {line for block in TUTORIAL for line in block.lines}
    blocks = [block for block in blocks_of("README.md") if not set(block.lines) <= in_the_tutorial]
    with Reader(tmp_path, PIP_NO_INDEX="1") as reader:
        reader.follow(block._replace(shown=None) for block in blocks)
    assert re.findall(r'"abstain":(\w+)', reader.printed) == ["false", "true"]


@pytest.mark.parametrize("name", IN_THE_SHELL_ALONE)
def test_other_pages(reader, name):
    reader.follow(blocks_of(name))
    assert reader.printed


def all_routes(tmp_path):
    """Those of the OpenAPI document, and those under /v2, which it leaves out."""
    paths = create_app(Settings(database=str(tmp_path / "unused.db"))).openapi()["paths"]
    routes = {(method.upper(), path) for path in paths for method in paths[path]}
    v2 = [route for router in v2_routers() for route in router.routes]
    return routes | {(method, route.path) for route in v2 for method in route.methods}


def requests_in(blocks):
    for line in (line for block in blocks for line in block.lines):
        for flags, path in re.findall(r"curl (.*?)\$URL([^\s\"?]+)", line):
            stated, has_a_body = re.search(r"-X (\w+)", flags), re.search("-F|--json|--data", flags)
            yield stated[1] if stated else "POST" if has_a_body else "GET", path


def test_every_route_has_an_example(tmp_path):
    examples = set(requests_in(blocks_of("docs/requests.md")))

    def has_one(method, path):
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        return any(method == used and re.fullmatch(pattern, asked) for used, asked in examples)

    assert [route for route in sorted(all_routes(tmp_path)) if not has_one(*route)] == []


def test_requests(reader):
    require_program("jq")
    require_program("openssl")
    with socket.socket() as deaf:  # it holds a port on which nothing listens
        deaf.bind(("127.0.0.1", 0))
        reader.swapped["127.0.0.1:9000"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        reader.follow(blocks_of("docs/requests.md"))
        families = text_string_to_metric_families(reader.server.http.get("/metrics").text)
        reader.close()
    answered = [each.labels for family in families for each in family.samples if each.name == "demur_requests_total"]
    assert {each["status"] for each in answered} == {"200", "204"}, answered
    assert all((reader.folder / f"{name}.png").read_bytes()[1:4] == b"PNG" for name in ("preview", "look", "outline"))


def test_review(reader):
    def read_what_waits():
        cells = (reader.folder / "demo/faded").glob("*/*")
        labels = {hashlib.sha256(cell.read_bytes()).hexdigest(): cell.parent.name for cell in cells}
        with Client(reader.server.url) as client:
            assert client.reviews().waiting == len(labels) == 120
            for line in map(json.loads, reader.server.out.read_text().splitlines()):
                client.give_verdict(line["decision_id"], labels[line["image_sha256"]])

    reader.follow(blocks_of("docs/review.md"), by_hand={"**Review** the 120 images": read_what_waits})
    assert Predictor(reader.folder / "cells").info.guarantee.max_error == 0.1


def test_models(reader):
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), reader.folder / "weights.pth")
    onnx.save(onnx.parser.parse_model(SMALL_NETWORK), reader.folder / "network.onnx")
    reader.follow(blocks_of("docs/models.md"))
    assert len((reader.folder / "answers.csv").read_text().splitlines()) == 1 + 16
    assert len(Predictor(reader.folder / "both").manifest.members) == 2


def test_database(reader, postgres):
    def send_a_cell():
        reader.server.http.post("/predict?case=S-17", content=(reader.folder / "demo/new/S-17/1.png").read_bytes())

    reader.swapped["postgresql://demur@db/demur"] = postgres.new_database()
    reader.follow(blocks_of("docs/database.md"), by_hand={"back it up while the server runs": send_a_cell})
    assert reader.server.http.get("/cases/S-17").json()["images"] == 1


def test_upgrading(shapes, tmp_path):
    load_the_release(tmp_path / "old-reviews.db")
    shutil.copytree(SECOND / "models/plain", tmp_path / "served-model")
    shutil.copytree(FIRST / "shapes", tmp_path / "old-model")
    (tmp_path / "old-images").symlink_to(shapes)
    before = Predictor(tmp_path / "old-model").info
    with Reader(tmp_path, DEMUR_IMAGE_RETENTION_DAYS=str(FOR_EVER)) as reader:
        reader.follow(blocks_of("docs/upgrading.md"))
    after = Predictor(tmp_path / "old-model")
    assert (after.info.version, after.info.guarantee) == (before.version, before.guarantee)
    assert after.reference and "graph" in after.manifest.files


def test_the_examples_are_the_same_each_time_and_replace_nothing(newcomer, tmp_path):
    assert run_cli("examples", tmp_path).code == 0
    for name in ("labels.csv", "slides/slide-300/8.png", "faded/healthy/1.png"):
        assert (tmp_path / name).read_bytes() == (newcomer.folder / "demo" / name).read_bytes()
    for taken in (tmp_path, tmp_path / "labels.csv"):
        done = run_cli("examples", taken)
        assert (done.code, "not an empty folder" in done.err) == (1, True)
