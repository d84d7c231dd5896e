"""Rewrite an ONNX classifier from elsewhere as a graph for the runtime.

Each dropout becomes a product with a dropout mask. What no mask feeds runs once, and the rest runs in a Loop
over the masks. Unlike tiling, that asks nothing of how the graph treats its batch.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto
from onnx.helper import make_graph, make_node, make_tensor_value_info, np_dtype_to_tensor_dtype, set_model_props

from demur.arrays import Array
from demur.compiling.foreign import ForeignGraph
from demur.compiling.nodes import LAYERS, downstream, mask_shape
from demur.errors import ModelError, first_line
from demur.runtime.anatomy import LIVE_TENSORS, MAX_TAP_WIDTH, Anatomy, Site, spread_taps
from demur.runtime.engine import ANATOMY_KEY, IDENTITY_KEY, OnnxEngine
from demur.runtime.masks import fixed_noise
from demur.runtime.sampler import ArraySampler

IMAGES, SCORES, OUTPUTS, FEATURES = "demur/images", "demur/scores", "demur/outputs", "demur/features"
FLOAT_BYTES = 4


def adopt(content: bytes, input_shape: Sequence[int], rate: float | None, identity: str) -> bytes:
    """`rate` is that of the last dropout. If the graph has none, one is added before its last layer."""
    foreign = ForeignGraph(onnx.load_from_string(content))  # which is rewritten
    images = fixed_noise(2, *input_shape) * (255 if foreign.takes_bytes else 1)
    expected = np.stack([foreign.run(image[None], [foreign.output])[foreign.output].ravel() for image in images])
    dropouts = _dropouts(foreign, rate, input_shape)
    dropout_nodes = [node for node, _ in dropouts]

    # One pass shows the shape of each tensor that matters.
    candidates = _candidate_taps(foreign, dropout_nodes)
    seen = foreign.run(images[:1], [*candidates, *(node.input[0] for node in dropout_nodes)])
    usable = [name for name in candidates if _width(seen[name].shape) <= MAX_TAP_WIDTH]
    taps = {name: seen[name].ndim for name in spread_taps(usable)} or {IMAGES: 4}
    sites = tuple(Site(rate, mask_shape(node, seen[node.input[0]].shape), batch_axis=0) for node, rate in dropouts)
    anatomy = Anatomy(
        sites,
        taps=(),
        trunk_bytes=LIVE_TENSORS * max(value.nbytes for value in seen.values()),
        sampled_bytes=FLOAT_BYTES * max(seen[node.input[0]].size for node in dropout_nodes),
    )

    mask_types = [np_dtype_to_tensor_dtype(seen[node.input[0]].dtype) for node in dropout_nodes]
    _rewrite(foreign, dropout_nodes, mask_types, taps)

    # Many graphs have a batch of one written into them.
    for one_at_a_time in (True,) if foreign.quantises_as_it_runs else (False, True):
        described = replace(anatomy, one_at_a_time=one_at_a_time).to_json()
        set_model_props(foreign.model, {ANATOMY_KEY: described, IDENTITY_KEY: identity})
        graph = foreign.serialised()
        if not (fault := _fault(graph, images, expected, foreign.tolerance)):
            return graph
    raise ModelError(f"The graph cannot be sampled: {fault[:200]}. Import the checkpoint that it was exported from.")


def _dropouts(foreign: ForeignGraph, rate: float | None, input_shape: Sequence[int]) -> list[tuple[NodeProto, float]]:
    """Each Dropout node with its rate."""
    if found := foreign.dropouts(input_shape):
        *earlier, (last, own_rate) = found
        return [*earlier, (last, rate or own_rate)]
    # An import adds any dropout itself. Folders of earlier releases left that to this rule, and must compile as then.
    nodes = foreign.graph.node
    fed_by_the_image = downstream(nodes, [foreign.input])
    layers = [place for place, node in enumerate(nodes) if node.op_type in LAYERS and node.input[0] in fed_by_the_image]
    if rate is None or not layers:
        raise ModelError("The graph has no dropout, and no Gemm, MatMul or Conv before which to add one.")
    place = layers[-1]
    added = make_node("Dropout", [nodes[place].input[0]], ["demur/dropped"])
    nodes[place].input[0] = added.output[0]
    nodes.insert(place, added)
    return [(nodes[place], rate)]  # protobuf inserted a copy


def _candidate_taps(foreign: ForeignGraph, dropouts: list[NodeProto]) -> list[str]:
    """The tensors that could give features: what each layer of the trunk reads, and what the first dropout does."""
    nodes = foreign.graph.node
    sampled = downstream(nodes, [node.output[0] for node in dropouts])
    of_the_trunk = downstream(nodes, [foreign.input]) - sampled
    layer_inputs = [node.input[0] for node in nodes if node.op_type in LAYERS and node.input[0] in of_the_trunk]
    return list(dict.fromkeys([*layer_inputs, dropouts[0].input[0]]))


def _rewrite(foreign: ForeignGraph, dropouts: list[NodeProto], mask_types: Sequence[int], taps: dict[str, int]) -> None:
    """Whatever types the graph works in, float32 goes in and comes out."""
    graph, masks = foreign.graph, [f"demur/mask{number}" for number in range(len(dropouts))]
    for node, mask in zip(dropouts, masks, strict=True):
        node.CopyFrom(make_node("Mul", [node.input[0], f"{mask}/cast"], [node.output[0]]))
    casts = [_cast(mask, f"{mask}/cast", kind) for mask, kind in zip(masks, mask_types, strict=True)]
    nodes = [*casts, *(copy.deepcopy(node) for node in graph.node), _cast(foreign.output, SCORES)]
    sampled = downstream(nodes, masks)
    if foreign.output not in sampled:
        raise ModelError("No dropout of the graph feeds its output, so its samples would not vary.")
    body = [node for node in nodes if not sampled.isdisjoint(node.output)]
    trunk = [node for node in nodes if sampled.isdisjoint(node.output)]

    loop = _loop_over(masks, body, SCORES)
    entry = [
        make_node("Transpose", [IMAGES], ["demur/turned"], perm=foreign.axes),
        make_node("Round" if foreign.takes_bytes else "Identity", ["demur/turned"], ["demur/rounded"]),
        _cast("demur/rounded", foreign.input, foreign.input_type),
    ]
    for part in (graph.node, graph.input, graph.output, graph.value_info):
        del part[:]
    graph.node.extend([*entry, *trunk, *loop, *_feature_nodes(taps)])
    for number, node in enumerate(graph.node):
        node.name = f"node{number}"  # int8 picks nodes by name, and exporters may give none
    graph.input.extend([_floats(IMAGES, ["batch", None, None, None]), *(_floats(f"{mask}s") for mask in masks)])
    graph.output.extend([_floats(OUTPUTS), _floats(FEATURES)])


def _loop_over(masks: list[str], body: list[NodeProto], output: str) -> list[NodeProto]:
    """Run the body once for each sample's masks, and stack what it gives."""
    # ONNX hands a Loop's body the number of its turn, and a condition that the body must hand back.
    turn = make_tensor_value_info("demur/t", TensorProto.INT64, [])
    condition_in = make_tensor_value_info("demur/go", TensorProto.BOOL, [])
    condition_out = make_tensor_value_info("demur/go on", TensorProto.BOOL, [])
    pick_masks = [make_node("Gather", [f"{mask}s", turn.name], [mask]) for mask in masks]
    go_on = make_node("Identity", [condition_in.name], [condition_out.name])
    sample = make_graph([*pick_masks, go_on, *body], "sample", [turn, condition_in], [condition_out, _floats(output)])
    return [
        make_node("Shape", [f"{masks[0]}s"], ["demur/sizes"]),
        make_node("Constant", [], ["demur/first"], value_int=0),
        make_node("Gather", ["demur/sizes", "demur/first"], ["demur/samples"]),
        make_node("Loop", ["demur/samples", ""], ["demur/stacked"], body=sample),
        # To [samples, batch, scores], since a graph that squeezes loses a batch of one.
        make_node("Shape", [IMAGES], ["demur/image sizes"]),
        make_node("Constant", [], ["demur/zero"], value_ints=[0]),
        make_node("Constant", [], ["demur/the rest"], value_ints=[-1]),
        make_node("Gather", ["demur/image sizes", "demur/zero"], ["demur/batch"]),
        make_node("Concat", ["demur/zero", "demur/batch", "demur/the rest"], ["demur/rows"], axis=0),
        make_node("Reshape", ["demur/stacked", "demur/rows"], [OUTPUTS]),
    ]


def _feature_nodes(taps: dict[str, int]) -> Iterator[NodeProto]:
    """The mean of each channel. `taps` gives each tensor's number of dimensions."""
    for name, dimensions in taps.items():
        latest, turned, pooled = f"demur/float/{name}", f"demur/turned/{name}", f"demur/pooled/{name}"
        yield _cast(name, latest)
        if dimensions == 3:  # tokens, whose channels come last
            yield make_node("Transpose", [latest], [turned], perm=[0, 2, 1])
            latest = turned
        if dimensions > 2:
            yield make_node("GlobalAveragePool", [latest], [pooled])
            latest = pooled
        yield make_node("Flatten", [latest], [f"demur/mean/{name}"])
    yield make_node("Concat", [f"demur/mean/{name}" for name in taps], [FEATURES], axis=1)


def _width(shape: tuple[int, ...]) -> float:
    """How many features a tensor of one image would give."""
    if len(shape) < 2 or shape[0] != 1:
        return math.inf
    return shape[1] if len(shape) == 4 else shape[-1]


def _cast(name: str, result: str, kind: int = TensorProto.FLOAT) -> NodeProto:
    return make_node("Cast", [name], [result], to=kind)


def _floats(name: str, shape: list[str | None] | None = None) -> ValueInfoProto:
    return make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _fault(graph: bytes, images: Array, expected: Array, tolerance: float) -> str:
    """With every unit kept, it must give what the original gives."""
    try:
        engine = OnnxEngine(graph)
        found = ArraySampler(engine, engine.anatomy, samples=2, seed=0).without_dropout(images)
    except Exception as error:  # ONNX Runtime's errors have no common base
        return first_line(error)
    allowed = tolerance * max(1, np.abs(expected).max())
    is_same = found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=allowed)
    return "" if is_same else "its outputs differ from the original's"
