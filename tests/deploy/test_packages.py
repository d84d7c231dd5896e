"""A wheel and a git install, each in an environment of its own that has no torch and cannot see the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from demur.extras import TORCH_EXTRA
from release import FIRST, SECOND, answers_of
from release.clients import use_first_client, use_second_client
from support import ROOT, assert_same_answer, require_program
from support.servers import metric, serve_in_process

RELEASED = {"plain": SECOND, "onnx": SECOND, "ensemble": SECOND, "digits": FIRST}


def run(*command):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def as_a_wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def as_a_repository(folder):
    """It holds what git does not ignore, committed here or not."""
    git = [require_program("git"), "--git-dir", folder / "demur.git"]
    run(*git, "init", "--bare")
    run(*git, "--work-tree", ROOT, "add", "--all")
    run(*git, "--work-tree", ROOT, "-c", "user.name=Demur", "-c", "user.email=", "commit", "--message", "All")
    return f"git+{(folder / 'demur.git').as_uri()}"


def environment_without_torch(folder):
    """Its other packages are links to this one's, so that nothing is downloaded."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("demur", "__pycache__", *TORCH_EXTRA)) and entry.suffix != ".pth":
            (packages / entry.name).symlink_to(entry)
    return folder / "bin"


@pytest.fixture(scope="module", params=[as_a_wheel, as_a_repository])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    programs = environment_without_torch(folder / "venv")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    run(programs / "python", "-m", "pip", "install", *offline, request.param(folder))

    models = ["digits", "blood-cells", *(SECOND / "models" / name for name in ("plain", "onnx", "ensemble"))]
    flags = ["--workers", 2, "--database", folder / "reviews.db", "--audit-rate", 1]
    with serve_in_process(*models, *flags, command=[programs / "demur"], cwd=folder, PYTHONPATH="") as server:
        yield server


def test_both_releases_clients(installed):
    assert metric(installed.http, "demur_workers") == 2
    use_first_client(installed.url)
    use_second_client(installed.url)


@pytest.mark.parametrize("name", RELEASED)
def test_released_folders_give_their_answers(installed, name):
    release = RELEASED[name]
    rows = [row for row in answers_of(release, name) if row["answer"]["samples"] == 50 or release is SECOND]
    assert rows
    for row in rows:
        image = (release / "images" / row["image"]).read_bytes()
        found = installed.http.post(f"/models/{name}/predict", content=image).json()
        expected = {field: row["answer"][field] for field in ("label", "probability", "variance", "abstain", "model")}
        assert_same_answer(found, expected)


def test_real_cells_are_answered(shared, installed):
    cells = [min(folder.glob("*.jpg")) for folder in sorted((shared / "blood-cells/val").iterdir())]
    answers = [installed.http.post("/models/blood-cells/predict", content=cell.read_bytes()).json() for cell in cells]
    assert [answer["label"] for answer in answers] == [cell.parent.name for cell in cells]
    assert all(answer["guarantee"]["max_error"] == 0.01 for answer in answers)


def test_the_pages_come_with_it(installed):
    for page in ("/", "/review", "/assets/triage.js", "/assets/clear.png"):
        assert installed.http.get(page).status_code == 200
