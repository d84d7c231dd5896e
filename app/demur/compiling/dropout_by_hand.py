"""Recognise a dropout that a graph spells out in random numbers, and write it as a Dropout node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node

from demur.compiling.foreign import ForeignGraph
from demur.compiling.nodes import downstream, makers_of, replace_nodes, set_mask_shape
from demur.runtime.masks import fixed_noise

UNIFORM = ("RandomUniform", "RandomUniformLike")
KEEPS_ABOVE, KEEPS_BELOW = ("Greater", "GreaterOrEqual"), ("Less", "LessOrEqual")

Makers = Mapping[str, NodeProto]


class Coins(NamedTuple):
    """Random zeros and ones."""

    toss: NodeProto  # a Bernoulli node, or the comparison of a number from 0 to 1
    scaling: NodeProto | None  # a Mul or Div that they pass before they meet the values
    factor: str | None  # its other input


class DropoutByHand(NamedTuple):
    values: str  # that it drops from
    keep: float  # the chance for each
    gain: np.ndarray  # what it multiplies them by on average, in their own type
    mask_shape: tuple[int, ...]


def rewrite_dropout_by_hand(foreign: ForeignGraph, input_shape: Sequence[int]) -> None:
    """Keeping each unit with chance k is the same as multiplying by k, then a Dropout of rate 1 - k."""
    makers = makers_of(foreign.graph.node)
    nodes = []
    for node in foreign.graph.node:
        found = _as_a_dropout(node, makers, foreign, input_shape)
        if found is None:
            nodes.append(node)
            continue
        [output] = node.output
        gain, rate, scaled = f"{output}/gain", f"{output}/rate", f"{output}/scaled"
        foreign.graph.initializer.append(numpy_helper.from_array(found.gain, gain))
        foreign.graph.initializer.append(numpy_helper.from_array(np.array(1 - found.keep, np.float32), rate))
        dropout = make_node("Dropout", [scaled, rate], [output])
        set_mask_shape(dropout, found.mask_shape)
        nodes += [make_node("Mul", [found.values, gain], [scaled]), dropout]
    replace_nodes(foreign.graph, nodes)


def _as_a_dropout(
    node: NodeProto, makers: Makers, foreign: ForeignGraph, input_shape: Sequence[int]
) -> DropoutByHand | None:
    """Either `coins * values`, or `where(coins, values, 0)`."""
    if node.op_type not in ("Mul", "Where"):
        return None
    first, second, *otherwise = node.input
    mask, values = (first, second) if _coins(first, makers) or otherwise else (second, first)
    coins = _coins(mask, makers)
    if coins is None:
        return None
    threshold = coins.toss.input[-1]
    numbers = [threshold, coins.factor] if coins.factor else [threshold]
    seen = foreign.run(fixed_noise(1, *input_shape), [mask, values, *numbers, *otherwise])
    are_plain_numbers = all(np.ptp(seen[name]) == 0 for name in numbers)
    factor_varies = coins.factor in downstream(foreign.graph.node, [foreign.input])
    drops_to_zero = not any(seen[name].any() for name in otherwise)
    if factor_varies or not (are_plain_numbers and drops_to_zero and _covers(seen[mask].shape, seen[values].shape)):
        return None

    chance = float(seen[threshold].flat[0])
    gain = keep = 1 - chance if coins.toss.op_type in KEEPS_ABOVE else chance
    if coins.scaling and coins.factor:
        factor = float(seen[coins.factor].flat[0])
        gain = keep / factor if coins.scaling.op_type == "Div" else keep * factor
    return DropoutByHand(values, keep, np.array(gain, seen[values].dtype), seen[mask].shape)


def _covers(mask: tuple[int, ...], values: tuple[int, ...]) -> bool:
    """With a coin for each unit or each channel. One for all of them is stochastic depth, which is not sampled."""
    fits = len(mask) == len(values) and all(own in (1, size) for own, size in zip(mask, values, strict=True))
    return mask == values or (fits and max(mask) > 1)


def _coins(name: str, makers: Makers) -> Coins | None:
    if toss := _toss(name, makers):
        return Coins(toss, scaling=None, factor=None)
    scaling = makers.get(name)
    if scaling is None or scaling.op_type not in ("Mul", "Div"):
        return None
    left, right = scaling.input
    if toss := _toss(left, makers):
        return Coins(toss, scaling, factor=right)
    if scaling.op_type == "Mul" and (toss := _toss(right, makers)):
        return Coins(toss, scaling, factor=left)
    return None


def _toss(name: str, makers: Makers) -> NodeProto | None:
    node = makers.get(name)
    while node and node.op_type in ("Cast", "Identity"):
        node = makers.get(node.input[0])
    if node is None or node.op_type not in (*KEEPS_ABOVE, *KEEPS_BELOW):
        return node if node and node.op_type == "Bernoulli" else None
    draw = makers.get(node.input[0])
    if draw is None or draw.op_type not in UNIFORM:
        return None
    ends = {"low": 0.0, "high": 1.0}
    return node if all(ends.get(each.name, each.f) == each.f for each in draw.attribute) else None
