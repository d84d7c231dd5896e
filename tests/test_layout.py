"""Imports point one way, and torch stays in the packages that need it."""

import ast
import re

import pytest

from demur.extras import TORCH_EXTRA
from support import ROOT

PACKAGE = ROOT / "app/demur"
# Each may import only from those before it.
LAYERS = [
    *("arrays", "errors", "extras", "storage", "values", "processes", "progress", "spelling", "spreadsheet"),
    *("schema", "wording", "client", "decision", "demo"),
    *("images", "runtime", "datasets", "triage", "tasks", "certify", "watch"),
    *("compiling", "networks", "sampling", "bundle", "predictor", "casework"),
    *("calibration", "reports", "review", "importing", "training"),
    *("serving", "hospital", "service", "cli"),
]
NEED_TORCH = {"sampling", "networks", "importing", "training"}
# These import one of those, inside a function, when the user has asked for what needs it.
MAY_ASK_FOR_TORCH = {
    "bundle/engines.py",
    "bundle/bundle.py",
    "bundle/manifest.py",
    "cli/import_.py",
    "cli/train.py",
    "cli/options.py",
}
FILES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if not path.match("demur/__*__.py"))


def imports(node, in_function=False):
    """(module, whether it waits for a call), leaving out those made only for type checking."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from ((alias.name, in_function) for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        yield from ((f"{node.module}.{alias.name}", in_function) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, in_function or isinstance(node, ast.FunctionDef))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    for file in (file for file in FILES if file.removesuffix(".py").split("/")[0] == layer):
        for module, waits in imports(ast.parse((PACKAGE / file).read_text())):
            library, package = [*module.split("."), ""][:2]
            assert layer in NEED_TORCH or library not in TORCH_EXTRA, f"{file} imports {module}"
            if library == "demur" and package != "__version__":
                assert LAYERS.index(package) <= LAYERS.index(layer), f"{file} imports {module}"
                if package in NEED_TORCH and layer not in NEED_TORCH:
                    assert waits and file in MAY_ASK_FOR_TORCH, f"{file} imports {module}"


def test_every_module_has_its_layer():
    assert {file.removesuffix(".py").split("/")[0] for file in FILES} <= set(LAYERS)


def test_the_manual_lists_the_packages_in_that_order():
    [layout] = re.findall(r"```text\napp/demur/\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    listed = re.findall(r"(\w+)(?:/|\.py) ", "".join(line[:36] for line in layout.splitlines()))
    assert listed == [layer for layer in LAYERS if layer in listed or (PACKAGE / layer).is_dir()]
