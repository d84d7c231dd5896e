"""Find the weights in a checkpoint, as training tools save them. No code in the file is ever run."""

import logging
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from demur.errors import ModelError, first_line

log = logging.getLogger(__name__)

StateDict = dict[str, Tensor]

USUAL_KEYS = ("state_dict", "model", "model_state_dict")
AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
NOT_WEIGHTS = re.compile(r"opt|sched|scaler|callback|loops|rng|hyper_param", re.IGNORECASE)
UNKNOWN_CLASS = re.compile(r"GLOBAL (\S+) was not an allowed global")
MAX_DEPTH, MAX_STAND_INS = 4, 200
SAVE_THE_WEIGHTS = "Where it loads, run torch.save(model.state_dict(), 'weights.pth') and import that."
MERGE_THE_ADAPTER = "Merge it into its base model, as with peft's merge_and_unload(), and save that in a new folder."
OF_AN_ADAPTER = re.compile(r"\.(lora_[AB]|lora_embedding_[AB]|ia3_l|hada_w1_a|lokr_w1)\b")


class _Blank:
    """Stands in for an object that was saved beside the weights, such as an optimiser's settings."""

    def __new__(cls, *_: object) -> Any:
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass


class _AsMapping:
    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _AsList:
    def __new__(cls, *_: object) -> Any:
        return []


class _AsFunction:
    def __new__(cls, *_: object) -> Any:
        return _Blank


def read_weight_sets(path: Path) -> dict[str, StateDict]:
    """Each set of weights in the file, by the dotted keys that lead to it. The top is ""."""
    content = _load(path)
    sets = dict(_weight_sets(content, ()))
    if not sets:
        found = f"the keys {list(content)[:8]}" if isinstance(content, Mapping) else "a whole pickled object"
        raise ModelError(
            f"{path} holds {found}, but no weights that can be read without running code. {SAVE_THE_WEIGHTS}"
        )
    return sets


def choose_weights(sets: Mapping[str, StateDict], wanted: str | None) -> StateDict:
    """By default the averaged copy, which is the one that training tools evaluate and publish."""
    if wanted is not None:
        if wanted not in sets:
            raise ModelError(f"The checkpoint has no weights under {wanted!r}. --weights takes one of {list(sets)}.")
        return sets[wanted]
    largest = max(map(len, sets.values()))
    whole = [key for key, state in sets.items() if 2 * len(state) > largest]
    averaged = [key for key in whole if AVERAGED.search(key)]
    usual = [key for key in whole if key.split(".")[-1] in USUAL_KEYS]
    chosen, *rivals = averaged or usual or whole
    if rivals:
        raise ModelError(f"The checkpoint holds weights under each of {[chosen, *rivals]}. Pick one with --weights.")
    if others := [key for key in whole if key != chosen]:
        log.warning("Taking the weights under %r. --weights picks another: %s.", chosen, ", ".join(others))
    return sets[chosen]


def refuse_adapters(keys: Iterable[str]) -> None:
    if key := next(filter(OF_AN_ADAPTER.search, keys), None):
        raise ModelError(f"The weights hold an adapter, as in {key}. {MERGE_THE_ADAPTER}")


def _weight_sets(content: object, keys: tuple[str, ...]) -> Iterator[tuple[str, StateDict]]:
    if not isinstance(content, Mapping) or len(keys) > MAX_DEPTH:
        return
    tensors = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    if any(tensor.dim() > 1 for tensor in tensors.values()):  # a loss or a step count is no network
        yield ".".join(keys), tensors
    for key, value in content.items():
        if not NOT_WEIGHTS.match(str(key)):
            yield from _weight_sets(value, (*keys, str(key)))


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        return safetensors.torch.load_file(path) if is_safetensors else _load_with_stand_ins(path)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (zipfile.is_zipfile(path) or "GLOBAL" in str(error)):
            raise ModelError(
                f"{path} holds Python objects that could run code if they were loaded. {SAVE_THE_WEIGHTS}"
            ) from error
        cause = "it is no pickle" if isinstance(error, pickle.UnpicklingError) else first_line(error)[:120]
        raise ModelError(f"{path} is not a state dict or safetensors file ({cause}). {SAVE_THE_WEIGHTS}") from error


def _load_with_stand_ins(path: Path) -> Any:
    """torch's restricted reader names each class that it will not load. Each gets a stand-in that does nothing."""
    stand_ins: dict[str, type] = {}
    while True:
        try:
            with (
                torch.serialization.safe_globals([_Blank, *((kind, name) for name, kind in stand_ins.items())]),
                path.open("rb") as file,
            ):
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            name, kind = _next_stand_in(str(error), stand_ins)
            if name is None or len(stand_ins) > MAX_STAND_INS:
                raise
            stand_ins[name] = kind


def _next_stand_in(complaint: str, stand_ins: Mapping[str, type]) -> tuple[str | None, type]:
    """The class that the reader stopped at, and what to put in its place. No name means that nothing would help."""
    if unknown := UNKNOWN_CLASS.search(complaint):
        name = unknown[1] if "." in unknown[1] else f"builtins.{unknown[1]}"
        # Each blank is a class of its own, so that a later complaint shows which one it is about.
        blank = type(f"Blank{len(stand_ins)}", (_Blank,), {})
        return (None if name in stand_ins else name), blank

    # The file wants to fill a blank or to call it, so that one was something else.
    misused = next((name for name, kind in stand_ins.items() if re.search(rf"\.{kind.__name__}\b", complaint)), None)
    if "SETITEM" in complaint:
        return misused, _AsMapping
    if "append" in complaint:
        return misused, _AsList
    return misused, _AsFunction
