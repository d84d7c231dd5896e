"""Tell from a checkpoint's shapes which head was put in the place of a network's own."""

import logging
from collections import defaultdict

from torch import nn

from demur.bundle.manifest import Head
from demur.importing.matching import Match, is_of_a_layer
from demur.importing.reading import StateDict

log = logging.getLogger(__name__)

Layer = tuple[str | int, ...]
FASTAI_STEM, FASTAI_HEAD = "0.0.weight", "1."


def fastai_head(state: StateDict) -> Head | None:
    """fastai's learners are a body, then pool, flatten, norm, dropout, linear, ReLU, norm, dropout and linear."""
    of_the_head = {key.removeprefix(FASTAI_HEAD): value for key, value in state.items() if key.startswith(FASTAI_HEAD)}
    if FASTAI_STEM not in state or "2.running_mean" not in of_the_head:
        return None
    layers = _layers(of_the_head)
    return Head(replaces="", layers=(("max and mean pool",), *layers[1:])) if layers else None


def replaced_head(match: Match, network: nn.Module, classifier: nn.Module) -> tuple[Head, StateDict] | None:
    """The head, and all the weights under the keys that they have once it is in place.

    A replaced head shows as layers that the network lacks, all of one module, while only its classifier is missing.
    """
    strays = _of_layers(match.unexpected) or _of_layers(match.outside)
    owners = {_owner(key) for key in strays}
    if len(owners) != 1 or not isinstance(classifier, nn.Linear):
        return None
    [saved_as] = owners
    replaces = _module_replaced(saved_as, name_in(network, classifier), match.missing)
    if replaces is None:
        return None

    # Some keys of the new head may happen to be those of the old one.
    shared_with_old = {key: value for key, value in match.found.items() if _is_within(key, replaces)}
    backbone = {key: value for key, value in match.found.items() if key not in shared_with_old}
    of_the_head = _as_sequential(strays | shared_with_old, saved_as)
    layers = _layers(of_the_head)
    if layers is None:
        return None
    if ("relu",) in layers:
        log.warning("A checkpoint does not say what lies between the layers of its head. Taking that for a ReLU.")
    in_place = {f"{replaces}.{key}": value for key, value in of_the_head.items()}
    return Head(replaces=replaces, layers=layers), backbone | in_place


def name_in(network: nn.Module, layer: nn.Module) -> str:
    name: str = next(name for name, module in network.named_modules() if module is layer)
    return name


def _module_replaced(saved_as: str, classifier: str, missing: list[str]) -> str | None:
    """The module that holds the classifier, if the head has its name. A head beside it replaces the classifier."""
    if _is_within(classifier, saved_as):
        replaces = saved_as
    elif missing:
        replaces = classifier
    else:
        return None  # the network is whole without it
    return replaces if all(_is_within(key, replaces) for key in missing) else None


def _is_within(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")


def _of_layers(weights: StateDict) -> StateDict:
    return {key: value for key, value in weights.items() if is_of_a_layer(key)}


def _as_sequential(weights: StateDict, module: str) -> StateDict:
    """Under keys such as `3.weight`. A lone layer becomes the first."""
    inner = {key.removeprefix(f"{module}."): value for key, value in weights.items()}
    return {f"0.{key}": value for key, value in inner.items()} if "weight" in inner else inner


def _owner(key: str) -> str:
    """`fc` for both `fc.weight` and `fc.1.weight`."""
    modules = key.split(".")[:-1]
    return ".".join(modules[:-1] if modules and modules[-1].isdecimal() else modules)


def _layers(weights: StateDict) -> tuple[Layer, ...] | None:
    """Of a Sequential, from keys such as `3.weight`. A place with no weights held an activation or a dropout."""
    by_place: dict[int, StateDict] = defaultdict(dict)
    for key, value in weights.items():
        place, _, name = key.partition(".")
        if not place.isdecimal():
            return None
        by_place[int(place)][name] = value

    layers: list[Layer] = []
    awaits_activation = False
    for number in range(max(by_place, default=-1) + 1):
        tensors = by_place.get(number)
        if tensors is None:
            layers.append(("relu",) if awaits_activation else ("nothing",))
            awaits_activation = False
        elif "running_mean" in tensors:
            layers.append(("norm", len(tensors["running_mean"])))
        elif "weight" in tensors and tensors["weight"].dim() == 2:
            outputs, inputs = tensors["weight"].shape
            layers.append(("linear" if "bias" in tensors else "linear without bias", inputs, outputs))
            awaits_activation = True
        else:
            return None
    return tuple(layers) if awaits_activation else None
