"""The files beside `model.json`. Each is named after its content."""

import hashlib
from pathlib import Path
from typing import Literal

from demur.errors import GraphError, ModelError

FileKind = Literal["weights", "graph", "graphs", "int8", "familiarity", "reference", "splits"]
GRAPHS: tuple[FileKind, ...] = ("graph", "int8")


def file_name(kind: FileKind, sha: str) -> str:
    return f"{kind}-{sha[:12]}.{'onnx' if kind in GRAPHS else 'safetensors'}"


def read_checked(folder: Path, kind: FileKind, sha: str) -> bytes:
    path = folder / file_name(kind, sha)
    try:
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() == sha:
            return content
        fault = f"{path} is damaged: its checksum is wrong."
    except OSError as error:
        fault = f"Cannot read {path}: {error.strerror}."
    if kind in (*GRAPHS, "graphs"):
        raise GraphError(f"{fault} Copy it again, or run `demur compile {folder}`.")
    raise ModelError(f"{fault} Copy it again.")
