"""Carry a split network from the process that traced it, on a CPU, to any device of another.

torch would unpickle a graph by tracing its code again, which patches `nn.Module` under every thread of the process.
So a graph travels as the list of its nodes.
"""

import io
import pickle
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from demur.sampling.graph import Split

DEVICE = "device"  # stands for the one on which the network will run


class PackedSplit(NamedTuple):
    structure: bytes
    tensors: list[Tensor]  # which the structure refers to by number


def pack_split(split: Split) -> PackedSplit:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(split)
    return PackedSplit(file.getvalue(), packer.tensors)


def unpack_split(packed: PackedSplit, device: torch.device) -> Split:
    split: Split = _Unpacker(packed, device).load()
    return split


@dataclass(frozen=True)
class _ValueOf:
    node: str


class _Step(NamedTuple):
    name: str
    op: str
    target: Any
    arguments: Any  # positional and named

    @classmethod
    def of(cls, node: Node) -> "_Step":
        arguments = map_arg((node.args, node.kwargs), lambda source: _ValueOf(source.name))  # type: ignore[arg-type,return-value]
        return cls(node.name, node.op, node.target, arguments)


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[Tensor] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, value: object) -> int | str | None:
        if isinstance(value, Tensor):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.tensors)
                self.tensors.append(value)
            return self._numbers[id(value)]
        return DEVICE if isinstance(value, torch.device) else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, OpOverload):
            return _operator, (str(value),)
        if isinstance(value, HigherOrderOperator):
            return _operator, (f"higher_order.{value.name()}",)
        if isinstance(value, GraphModule):
            names = [node.target for node in value.graph.nodes if node.op in ("get_attr", "call_module")]
            attributes = {name: attrgetter(name)(value) for name in names}
            return _graph_module, (attributes, [_Step.of(node) for node in value.graph.nodes])
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: PackedSplit, device: torch.device) -> None:
        super().__init__(io.BytesIO(packed.structure))
        self._device = device
        self._tensors = [tensor.detach().to(device) for tensor in packed.tensors]

    def persistent_load(self, key: Any) -> Tensor | torch.device:
        return self._device if key == DEVICE else self._tensors[int(key)]


def _operator(name: str) -> Any:
    return attrgetter(name)(torch.ops)


def _graph_module(attributes: dict[str, Any], steps: list[_Step]) -> GraphModule:
    graph = Graph()
    nodes: dict[str, Node] = {}
    for step in steps:
        args, kwargs = map_aggregate(step.arguments, lambda arg: nodes[arg.node] if isinstance(arg, _ValueOf) else arg)
        nodes[step.name] = graph.create_node(step.op, step.target, args, kwargs, step.name)
    return GraphModule(attributes, graph).eval()
