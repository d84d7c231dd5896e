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
    layers = _layers(of_the_head) if FASTAI_STEM in state and "2.running_mean" in of_the_head else None
    return Head(replaces="", layers=(("max and mean pool",), *layers[1:])) if layers else None


def replaced_head(match: Match, network: nn.Module, classifier: nn.Module) -> tuple[Head, StateDict] | None:
    """The head, and all the weights under the keys that they have once it is in place."""
    name = next(name for name, layer in network.named_modules() if layer is classifier)
    inside, outside = (
        {key: value for key, value in part.items() if is_of_a_layer(key)} for part in (match.unexpected, match.outside)
    )
    strays = inside or outside
    owners = {_owner(key) for key in strays}
    if len(owners) != 1 or not isinstance(classifier, nn.Linear):
        return None
    [owner] = owners
    replaces = owner if f"{name}.".startswith(f"{owner}.") else name
    if not all(key.startswith(f"{replaces}.") for key in match.missing) or (owner != replaces and not match.missing):
        return None

    kept = {key: value for key, value in match.found.items() if not key.startswith(f"{replaces}.")}
    also_its_own = {key: value for key, value in match.found.items() if key not in kept}
    of_the_head = {key.removeprefix(f"{owner}."): value for key, value in (strays | also_its_own).items()}
    if "weight" in of_the_head:  # a lone layer
        of_the_head = {f"0.{key}": value for key, value in of_the_head.items()}
    layers = _layers(of_the_head)
    if layers is None:
        return None
    if ("relu",) in layers:
        log.warning("A checkpoint does not say what lies between the layers of its head. Taking that for a ReLU.")
    renamed = {f"{replaces}.{key}": value for key, value in of_the_head.items()}
    return Head(replaces=replaces, layers=layers), kept | renamed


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
