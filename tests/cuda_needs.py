"""Say what this machine lacks for `make gpu`, which installs nothing. It fails where nothing can run."""

import re
import sys
import tomllib
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

FOR_ANYTHING = ["torch", "torchvision", "timm", "numpy", "pytest"]
NOT_USED_HERE = {"psycopg", "pylibjpeg", "pylibjpeg-openjpeg", "python-gdcm", "transformers"}
NOT_USED_HERE |= {"highdicom", "pynetdicom", "standardwebhooks"}
PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def package_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def missing_for_folders():
    """Read from pyproject.toml, so that a new dependency is named rather than failing as an import."""
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["torch"], "psutil"]
    for_every_system = [each for each in requirements if ";" not in each]
    installed = {package_name(each.name) for each in distributions()}
    return sorted(set(map(package_name, for_every_system)) - NOT_USED_HERE - installed)


def main():
    if missing := [name for name in FOR_ANYTHING if not find_spec(name)]:
        sys.exit(f"Nothing was run: {sys.executable} lacks {', '.join(missing)}. Set PYTHON to one that has them.")
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"Nothing was run: torch {torch.__version__} sees no GPU. `make test` runs the same code on a CPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.")
    if missing := missing_for_folders():
        print(f"NOT RUN: model folders, training, calibrating and the real server. They need {', '.join(missing)}.")


if __name__ == "__main__":
    main()
