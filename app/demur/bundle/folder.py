"""Load and save model folders."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import safetensors.numpy
import safetensors.torch
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import nn

from demur.bundle.manifest import FORMAT, FileKind, Manifest
from demur.errors import ModelError
from demur.images.files import printable
from demur.storage import atomic_write, shipped
from demur.values import explain

MANIFEST = "model.json"
BUNDLED = ("digits", "blood-cells")


@dataclass(frozen=True)
class Bundle:
    """A model folder in memory. The `with_` methods keep the manifest's hashes true."""

    name: str
    manifest: Manifest
    files: Mapping[FileKind, bytes] = field(default_factory=dict, repr=False)

    def network(self, *, trust_code: bool = False) -> nn.Module:
        network = self.manifest.new_network(trust_code=trust_code)
        try:
            network.load_state_dict(safetensors.torch.load(self.files["weights"]))
        except RuntimeError as error:
            raise ModelError(f"The weights of {self.name} do not fit what its {MANIFEST} describes.") from error
        return network

    def arrays(self, kind: FileKind) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self.files[kind]) if kind in self.files else {}

    def with_weights(self, network: nn.Module) -> "Bundle":
        tensors = {key: value.cpu().contiguous().clone() for key, value in network.state_dict().items()}
        return self._with_file("weights", safetensors.torch.save(tensors))

    def with_arrays(self, kind: FileKind, arrays: Mapping[str, NDArray[Any]]) -> "Bundle":
        return self._with_file(kind, safetensors.numpy.save(dict(arrays)))

    def with_manifest(self, **changes: Any) -> "Bundle":
        try:
            return replace(self, manifest=self.manifest.replace(**changes))
        except ValidationError as error:
            raise ModelError(explain(error)) from None

    def _with_file(self, kind: FileKind, content: bytes) -> "Bundle":
        hashes = {**self.manifest.files, kind: hashlib.sha256(content).hexdigest()}
        return replace(self, files={**self.files, kind: content}).with_manifest(files=hashes)


def is_bundled(folder: Path) -> bool:
    return folder.resolve() in [(shipped("models") / name).resolve() for name in BUNDLED]


def models_in(folder: Path) -> list[Path]:
    """The model folders in a folder of them: by name, but with `digits` first."""
    found = (manifest.parent for manifest in folder.glob(f"*/{MANIFEST}"))
    return sorted(found, key=lambda model: (model.name != BUNDLED[0], model.name))


def locate(model: str | PathLike[str]) -> Path:
    """A model folder, or else a bundled model of that name."""
    if (Path(model) / MANIFEST).is_file():
        return Path(model)
    if str(model) in BUNDLED:
        return shipped("models") / model
    raise ModelError(
        f"{model} is neither a folder with a {MANIFEST} nor a bundled model ({', '.join(BUNDLED)}). "
        "`demur import` makes a folder from a checkpoint."
    )


def load_bundle(model: str | PathLike[str]) -> Bundle:
    folder = locate(model)
    try:
        manifest = _parse_manifest(folder / MANIFEST)
        files = {kind: (folder / _file_name(kind, sha)).read_bytes() for kind, sha in manifest.files.items()}
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from None
    for kind, sha in manifest.files.items():
        if hashlib.sha256(files[kind]).hexdigest() != sha:
            raise ModelError(f"{folder / _file_name(kind, sha)} is damaged: its checksum is wrong. Copy it again.")
    for needed in ["weights", *(["familiarity"] if manifest.policy.familiarity else [])]:
        if needed not in files:
            raise ModelError(f"{folder / MANIFEST} is damaged: it lists no {needed} file.")
    return Bundle(printable(folder.name or folder.resolve().name), manifest, files)


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Files are named after their content and the manifest goes last, so the change is atomic."""
    names = {kind: _file_name(kind, sha) for kind, sha in bundle.manifest.files.items()}
    for kind, name in names.items():
        with atomic_write(folder / name) as file:
            file.write(bundle.files[kind])
    with atomic_write(folder / MANIFEST) as file:
        file.write(bundle.manifest.model_dump_json(indent=2).encode() + b"\n")
    for kind in get_args(FileKind):
        for path in folder.glob(_file_name(kind, "?" * 12)):
            if path.name != names.get(kind):
                path.unlink()


def _file_name(kind: FileKind, sha: str) -> str:
    return f"{kind}-{sha[:12]}.safetensors"


def _parse_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        found = fields.get("format") if isinstance(fields, dict) else None
        if found != FORMAT:
            raise ModelError(f"{path} has format {found!r}, and this Demur reads format {FORMAT}. Upgrade Demur.")
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise ModelError(f"{path} is not a valid manifest: {explain(error)}") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
