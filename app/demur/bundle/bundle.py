"""A model folder in memory."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError

from demur.bundle.files import FileKind, file_name, read_checked
from demur.bundle.manifest import Manifest
from demur.errors import ModelError
from demur.values import explain

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Bundle:
    """The `with_` methods keep the manifest's hashes true."""

    name: str
    manifest: Manifest
    files: Mapping[FileKind, bytes] = field(default_factory=dict, repr=False)
    folder: Path | None = field(default=None, compare=False)  # where the files of its history are

    def network(self, *, trust_code: bool = False) -> "nn.Module":
        from demur.networks.weights import fill_with_weights

        return fill_with_weights(self.manifest.new_network(trust_code=trust_code), self.files["weights"], self.name)

    def arrays(self, kind: FileKind) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self.files[kind]) if kind in self.files else {}

    def content(self, kind: FileKind, sha: str) -> bytes:
        """A file of this version or of one in its history."""
        if self.manifest.files.get(kind) == sha and kind in self.files:
            return self.files[kind]
        if self.folder is None:
            raise ModelError(f"{self.name} lists {file_name(kind, sha)}, but has no folder to read it from.")
        return read_checked(self.folder, kind, sha)

    def with_weights(self, network: "nn.Module") -> "Bundle":
        """Graphs that were compiled from the old weights are dropped."""
        from demur.networks.weights import dump_weights

        return self.without_int8().without("graph").with_file("weights", dump_weights(network))

    def with_arrays(self, kind: FileKind, arrays: Mapping[str, NDArray[Any]]) -> "Bundle":
        return self.with_file(kind, safetensors.numpy.save(dict(arrays)))

    def with_file(self, kind: FileKind, content: bytes) -> "Bundle":
        hashes = {**self.manifest.files, kind: hashlib.sha256(content).hexdigest()}
        return replace(self, files={**self.files, kind: content}).with_manifest(files=hashes)

    def without(self, kind: FileKind) -> "Bundle":
        files = {other: content for other, content in self.files.items() if other != kind}
        hashes = {other: sha for other, sha in self.manifest.files.items() if other != kind}
        return replace(self, files=files).with_manifest(files=hashes)

    def without_int8(self) -> "Bundle":
        return self.without("int8").with_manifest(precision="float32") if self.manifest.precision == "int8" else self

    def with_manifest(self, **changes: Any) -> "Bundle":
        try:
            return replace(self, manifest=self.manifest.replace(**changes))
        except ValidationError as error:
            raise ModelError(explain(error)) from None

    def with_overrides(self, *, threshold: float | None = None, **fields: Any) -> "Bundle":
        """Change the manifest's fields that are not None."""
        if threshold is not None:
            fields["policy"] = self.manifest.policy.with_threshold(threshold)
        return self.with_manifest(**{name: value for name, value in fields.items() if value is not None})
