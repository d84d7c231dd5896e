"""The networks under test, as a model folder runs them: one compiled graph, which also measures familiarity."""

from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from benchmarks.subjects import SHAPES, T, network
from demur.compiling.quantise import quantise_trunk
from demur.runtime.engine import OnnxEngine
from demur.runtime.moments import class_moments
from demur.runtime.sampler import ArraySampler
from demur.sampling.compiling import checked_network, compile_graph, probe_inputs


@cache
def graph(name: str, size: int | None = None) -> bytes:
    example = probe_inputs((SHAPES[name][0], size, size) if size else SHAPES[name])
    return compile_graph(checked_network(network(name, size), example, features=True), example, identity=name)


def in_int8(name: str) -> bytes:
    return quantise_trunk(graph(name), np.random.default_rng(0).random((4, 2, *SHAPES[name]), np.float32))


def sampling(compiled: bytes, samples: int = T) -> Callable[[Tensor], object]:
    engine = OnnxEngine(compiled)
    sampler = ArraySampler(engine, engine.anatomy, samples=samples, seed=0)
    return lambda images: class_moments(sampler(images.numpy()).outputs)
