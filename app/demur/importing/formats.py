"""Tell from a name or a path what form a model comes in: a folder, an ONNX file, a checkpoint, or on the hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from demur.bundle import BUNDLED, Bundle, Manifest, load_bundle
from demur.bundle.ensemble import ensemble_of
from demur.errors import ModelError
from demur.extras import needs_torch
from demur.importing.checking import Imported, check_network
from demur.importing.request import Request

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".tar", ".pkl")


def import_models(names: Sequence[str], request: Request) -> Bundle:
    """Several make an ensemble. Each is compiled, and compared with what its own library makes of it."""
    from demur.bundle.engines import compiled

    members = []
    for name in names:
        imported = _import(name, request)
        if request.task not in (None, its_task := imported.bundle.manifest.task):
            raise ModelError(f"{name} does the task {its_task}. To give it another, train it with --from.")
        members.append(compiled(imported.bundle, trust_code=request.trust_code))
        if imported.original:
            check_network(members[-1], imported.original, request)
    return members[0] if len(members) == 1 else ensemble_of(members)


def _import(name: str, request: Request) -> Imported:
    path = Path(name)
    if (path / "model.json").is_file() or (name in BUNDLED and not path.exists()):
        return Imported(_without_its_calibration(load_bundle(name, skip=["graph", "graphs", "int8"])))
    if not path.exists() and (path.suffix in FILE_SUFFIXES or not HUB_NAME.fullmatch(name)):
        raise ModelError(
            f"{name} does not exist. Give a checkpoint, an ONNX file, a model's folder or OWNER/NAME on the hub."
        )
    if path.suffix.lower() == ".onnx":
        from demur.importing.from_onnx import import_onnx

        return import_onnx(path, request)

    with needs_torch("Importing anything but an ONNX file"):
        from demur.importing import from_checkpoint, from_hub

    if path.is_file():
        return Imported(from_checkpoint.import_checkpoint(path, request))
    return from_hub.import_hub_folder(path, request) if path.is_dir() else from_hub.import_from_hub(name, request)


def _without_its_calibration(model: Bundle) -> Bundle:
    """It keeps its record, so that its training images still never certify."""
    kept = ("task", "architecture", "labels", "mask_values", "preprocessing", "activation")
    kept_too = ("credit", "origin", "parent", "symmetries")
    fields = {field: getattr(model.manifest, field) for field in (*kept, *kept_too)}
    bundle = Bundle(model.name, Manifest(**fields))
    for kind in ("weights", "splits"):
        if kind in model.files:
            bundle = bundle.with_file(kind, model.files[kind])
    return bundle
