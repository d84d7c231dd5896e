"""Read a checkpoint as people save them, and fit it to a network. No code in the file is ever run."""

import argparse
import logging
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from demur.errors import ModelError, first_line

log = logging.getLogger(__name__)

StateDict = dict[str, Tensor]

NESTS = ("state_dict", "model", "model_state_dict")
WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile, which can wrap any submodule
# Plain data that training scripts store beside the weights.
HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]
SAVE_THE_WEIGHTS = "Where it loads, run torch.save(model.state_dict(), 'weights.pth') and import that."


def read_state_dict(path: Path) -> StateDict:
    content = _load(path)
    while isinstance(content, Mapping) and (nests := [key for key in NESTS if isinstance(content.get(key), Mapping)]):
        content = content[nests[0]]
    entries = content.items() if isinstance(content, Mapping) else []
    state = {str(key): value for key, value in entries if isinstance(value, Tensor)}
    if not state:
        found = f"the keys {list(content)[:8]}" if isinstance(content, Mapping) else f"a {type(content).__name__}"
        raise ModelError(
            f"{path} holds {found}, but no weights at the top or under {', '.join(NESTS)}. {SAVE_THE_WEIGHTS}"
        )
    return state


def select_weights(state: StateDict, network: nn.Module, prefix: str | None = None) -> StateDict:
    """The checkpoint's tensors under the network's own keys, whatever prefix they were saved with."""
    own = {_unwrapped(key): key for key in network.state_dict()}
    saved = {_unwrapped(key): value for key, value in state.items()}
    needed = [key for key in own if not key.endswith("num_batches_tracked")]
    if prefix is None:
        prefix = _find_prefix(saved, needed)
    elif prefix := _unwrapped(prefix.rstrip(".")):
        prefix += "."
    inside = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
    missing, unexpected = ([key for key in needed if key not in inside], [key for key in inside if key not in own])
    if missing or unexpected:
        raise ModelError(
            f"The checkpoint's keys do not match the architecture: {len(missing)} are missing {missing[:3]} and "
            f"{len(unexpected)} are unexpected {unexpected[:3]}. Check --arch. For a network of your own, "
            "use --arch python:module:factory --trust-code."
        )
    if len(inside) < len(saved):
        log.warning("Ignoring %d tensors outside %r.", len(saved) - len(inside), prefix)
    return {own[key]: value for key, value in inside.items()}


def class_count(weights: StateDict, network: nn.Module, classifier: nn.Module) -> int | None:
    """None where the classifier's weight is stored under another name, as with weight normalisation."""
    name = next(name for name, layer in network.named_modules() if layer is classifier)
    return len(weights[f"{name}.weight"]) if f"{name}.weight" in weights else None


def load_weights(weights: StateDict, network: nn.Module) -> None:
    for key, value in network.state_dict().items():
        if key in weights and weights[key].shape != value.shape:
            raise ModelError(
                f"{key} has the shape {tuple(weights[key].shape)} in the checkpoint, but {tuple(value.shape)} in "
                "the architecture. Give the --size, --channels and --arch-option values that it was trained with."
            )
    network.load_state_dict(weights, strict=False)  # only BatchNorm's step counters can be missing


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(HARMLESS), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (zipfile.is_zipfile(path) or "GLOBAL" in str(error)):
            raise ModelError(
                f"{path} holds a whole pickled module or other Python objects, and loading those could run "
                f"code. {SAVE_THE_WEIGHTS}"
            ) from error
        cause = "it is no pickle" if isinstance(error, pickle.UnpicklingError) else first_line(error)[:120]
        raise ModelError(f"{path} is not a state dict or safetensors file ({cause}). {SAVE_THE_WEIGHTS}") from error


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _find_prefix(saved: StateDict, needed: list[str]) -> str:
    """Lightning saves the network under whatever attribute held it."""
    candidates = [key.removesuffix(needed[0]) for key in saved if f".{key}".endswith(f".{needed[0]}")]
    complete = [prefix for prefix in candidates if all(prefix + key in saved for key in needed)]
    if len(complete) > 1:
        raise ModelError(f"The checkpoint holds the network under each of {complete}. Choose one with --prefix.")
    return complete[0] if complete else min(candidates, key=len, default="")
