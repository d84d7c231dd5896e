"""Demur beside its peers, in one process: python -m benchmarks.in_process"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from baal.bayesian.caching_utils import MCCachingModule
from baal.bayesian.dropout import patch_module
from baal.modelwrapper import ModelWrapper, TrainingArgs
from mc_dropout_pytorch import MCDropoutInference as TheirInference
from torch import Tensor, nn

from benchmarks import compiled, subjects
from benchmarks.subjects import SHAPES, T
from benchmarks.timing import Timing, hardware, print_table, race, short
from demur.processes import usable_cores
from demur.runtime.engine import onnxruntime
from demur.sampling.onnx_export import DYNAMIC, to_onnx

Method = Callable[[Tensor], Tensor]

DEMUR, EAGER, FLOOR = "Demur", "One plain eager pass", "One plain ONNX Runtime pass"
TUNED = "The same, in its best memory layout"
INT8, FASTEST = "Demur in int8", "The peer that was fastest at batch 1"
ROUNDS = {1: 15, 16: 5}


def in_onnx_runtime(model: nn.Module, shape: tuple[int, ...]) -> Callable[[Tensor], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(to_onnx(model, (torch.rand(2, *shape),), ({0: DYNAMIC},)), options)
    [argument] = session.get_inputs()
    return lambda images: session.run(None, {argument.name: images.numpy()})


def looping(model: nn.Module) -> Method:
    model = subjects.dropout_on(model)
    return lambda images: torch.stack([model(images) for _ in range(T)]).softmax(-1)


def mc_dropout_pytorch(model: nn.Module) -> Method:
    inference = TheirInference(subjects.dropout_on(model), num_samples=T, task="classification")
    return lambda images: inference(images).samples


def baal(model: nn.Module, *, replicate: bool) -> Method:
    patched = patch_module(copy.deepcopy(model))
    wrapped = (patched if replicate else MCCachingModule(patched)).eval()
    wrapper = ModelWrapper(wrapped, TrainingArgs(use_cuda=False, replicate_in_memory=replicate))
    return lambda images: wrapper.predict_on_batch(images, T).movedim(-1, 0).softmax(-1)


PEERS: dict[str, list[Callable[[nn.Module], Method]]] = {
    "A loop of T passes": [looping],
    "Input replication": [subjects.replicating],
    "mc-dropout-pytorch": [mc_dropout_pytorch],
    "baal": [partial(baal, replicate=False), partial(baal, replicate=True)],
}


def at_its_best(ways: list[Callable[[nn.Module], Method]], name: str) -> Method:
    """The fastest of a method's modes and torch's two memory layouts, on single images."""
    layouts = (torch.contiguous_format, torch.channels_last)
    models = [copy.deepcopy(subjects.network(name)).to(memory_format=layout) for layout in layouts]
    trials = {f"{way} {index}": way(model) for way in ways for index, model in enumerate(models)}
    timings = race(trials, torch.rand(2, 1, *SHAPES[name]).unbind(), rounds=1)
    return trials[min(timings, key=lambda key: timings[key].ms)]


def measure(name: str) -> dict[int, dict[str, Timing]]:
    """By batch size. Each call gets another image, or baal's cache would answer for free."""
    model, shape = subjects.network(name), SHAPES[name]
    ours = {
        DEMUR: compiled.sampling(compiled.graph(name)),
        INT8: compiled.sampling(compiled.in_int8(name)),
        FLOOR: in_onnx_runtime(model, shape),
        EAGER: model,
        TUNED: at_its_best([lambda plain: plain], name),
    }
    peers = {peer: at_its_best(ways, name) for peer, ways in PEERS.items()}
    with torch.no_grad():
        for peer, method in peers.items():
            assert method(torch.rand(1, *shape)).var(0).max() > 0, f"{peer} is not sampling"
    single = race(ours | peers, torch.rand(4, 1, *shape).unbind(), ROUNDS[1])
    fastest = min(peers, key=lambda peer: single[peer].ms)
    return {1: single, 16: race(ours | {FASTEST: peers[fastest]}, torch.rand(4, 16, *shape).unbind(), ROUNDS[16])}


def ratios(timings: dict[str, Timing]) -> dict[str, str]:
    ms = {method: timing.ms for method, timing in timings.items()}
    return {
        "Fastest peer / Demur": short(min(ms[peer] for peer in (*PEERS, FASTEST) if peer in ms) / ms[DEMUR]),
        "Demur / eager pass": f"{ms[DEMUR] / ms[EAGER]:.2f}",
        "Demur / floor": f"{ms[DEMUR] / ms[FLOOR]:.2f}",
        "Demur in int8 / floor": f"{ms[INT8] / ms[FLOOR]:.2f}",
    }


def main() -> dict[str, dict[str, Timing]]:
    results = {name: measure(name) for name in SHAPES}
    for batch in ROUNDS:
        columns = [
            {method: f"{timing} ({timing.peak_mb:,.0f})" for method, timing in found[batch].items()}
            | ratios(found[batch])
            for found in results.values()
        ]
        rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
        print_table(f"Batch {batch}, T = {T}: median ms ± half the interquartile range (peak MB)", ["", *SHAPES], rows)
    return {name: found[1] for name, found in results.items()}


if __name__ == "__main__":
    print(hardware())
    main()
