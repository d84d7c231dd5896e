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

from benchmarks import subjects
from benchmarks.subjects import SHAPES, T
from benchmarks.timing import Timing, hardware, print_table, race, short
from demur.sampling.onnx_export import DYNAMIC, to_onnx
from demur.sampling.onnx_runtime import onnxruntime, usable_cores

Method = Callable[[Tensor], Tensor]

DEMUR, EAGER, FLOOR = "Demur", "One plain eager pass", "One plain ONNX Runtime pass (the floor)"
TUNED = "The same, in its best memory layout"
ROUNDS = {1: 15, 16: 3}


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
    timings = race(trials, torch.rand(2, 1, *SHAPES[name]).unbind(), rounds=2)
    return trials[min(timings, key=lambda key: timings[key].ms)]


def main() -> dict[str, dict[str, Timing]]:
    results: dict[int, dict[str, dict[str, Timing]]] = {batch: {} for batch in ROUNDS}
    for name, shape in SHAPES.items():
        model = subjects.network(name)
        methods = {
            DEMUR: subjects.with_moments(subjects.sampler(name)),
            FLOOR: in_onnx_runtime(model, shape),
            EAGER: model,
            TUNED: at_its_best([lambda plain: plain], name),
        }
        methods |= {peer: at_its_best(ways, name) for peer, ways in PEERS.items()}
        with torch.no_grad():
            for peer in PEERS:
                assert methods[peer](torch.rand(1, *shape)).var(0).max() > 0, f"{peer} is not sampling"
        for batch, rounds in ROUNDS.items():
            # Each call gets another image, or baal's cache would answer for free.
            results[batch][name] = race(methods, torch.rand(4, batch, *shape).unbind(), rounds)

    for batch, columns in results.items():
        rows = [[method, *(f"{c[method]} ({c[method].peak_mb:,.0f})" for c in columns.values())] for method in methods]
        rows += [
            [
                "Fastest peer / Demur",
                *(short(min(c[peer].ms for peer in PEERS) / c[DEMUR].ms) for c in columns.values()),
            ],
            ["Demur / eager pass", *(f"{c[DEMUR].ms / c[EAGER].ms:.2f}" for c in columns.values())],
            ["Demur / floor", *(f"{c[DEMUR].ms / c[FLOOR].ms:.2f}" for c in columns.values())],
        ]
        print_table(f"Batch {batch}, T = {T}: median ms ± half the interquartile range (peak MB)", ["", *columns], rows)
    return results[1]


if __name__ == "__main__":
    print(hardware())
    main()
