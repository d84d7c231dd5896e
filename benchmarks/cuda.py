"""resnet50 on a GPU, against one plain pass and against input replication. It needs only torch and torchvision."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks import subjects
from benchmarks.timing import print_table, race, short
from demur.runtime.options import Precision, SamplerOptions
from demur.sampling import cuda
from demur.sampling.loading import Plan
from demur.sampling.measuring import DeviceMeasurer, Member, Recipe
from demur.sampling.precision import computing_in
from demur.triage.familiarity import KnownData

SHAPE = (3, 224, 224)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH, BATCHES = 16, 16  # in one timed call
REPLICATED_BATCH = 4  # times T rows, which fill a GPU
THREADS = 2  # as the server has
TARGETS = {"plain": 0.8, "replication": 20}

Method = Callable[[np.ndarray], object]  # takes [batches, images, channels, H, W] as bytes, and waits for its results


def plain_pass(network: nn.Module, shape: tuple[int, int, int], precision: Precision) -> Method:
    """One graph, replayed back to back on inputs that are on the device already. So it pays for no copy."""
    gpu = cuda.open_gpu("cuda")
    inputs = torch.rand(BATCH, *shape, device=gpu.device)
    with torch.no_grad(), computing_in(precision, gpu.device.type):
        replay, outputs = gpu.capture(lambda: [network(inputs)])

    def run(batches: np.ndarray) -> object:
        with gpu.turn():
            for _ in batches:
                replay()
        return gpu.download(outputs), inputs  # the graph reads these, so they must live as long as it does

    return run


def replication(network: nn.Module, precision: Precision) -> Method:
    device, replicate = next(network.parameters()).device, subjects.replicating(network)

    def run(batches: np.ndarray) -> object:
        pixels = torch.from_numpy(batches[0, :REPLICATED_BATCH]).to(device) / 255
        with computing_in(precision, device.type):
            return torch.stack(torch.var_mean(replicate(pixels), dim=0)).cpu()

    return run


def measurer(network: nn.Module, shape: tuple[int, int, int], precision: Precision) -> DeviceMeasurer:
    """As a certified model has it: with familiarity."""
    plan = Plan(lambda: network, shape, subjects.T, seed=0, features=True)
    sampler = plan.on_gpu(precision, SamplerOptions(device="cuda"))
    features = torch.cat([sampler(torch.randn(BATCH, *shape)).features for _ in range(10)]).float().cpu().numpy()
    known = KnownData.fit(features, shrinkage=0.1)
    recipe = Recipe(input_shape=shape, samples=subjects.T, classes=subjects.CLASSES, known=known, takes_sharpness=True)
    return DeviceMeasurer([Member(sampler, MEAN, STD)], recipe, cuda.open_gpu("cuda"))


def images_a_second(
    network: nn.Module, shape: tuple[int, int, int], precision: Precision, rounds: int
) -> dict[str, float]:
    batches = np.random.default_rng(0).integers(0, 256, (BATCHES, BATCH, *shape), np.uint8)
    measure = partial(measurer(network, shape, precision), draws=False)
    with ThreadPoolExecutor(THREADS) as threads:
        methods: dict[str, Method] = {
            "demur": lambda batches: list(threads.map(measure, map(list, batches))),
            "plain": plain_pass(network, shape, precision),
            "replication": replication(network, precision),
        }
        timings = race(methods, [batches], rounds, memory=False)
    images = {"demur": BATCHES * BATCH, "plain": BATCHES * BATCH, "replication": REPLICATED_BATCH}
    return {name: 1000 * images[name] / timing.ms for name, timing in timings.items()}


def report(title: str, rates: dict[Precision, dict[str, float]]) -> None:
    def against(rate: dict[str, float], other: str) -> str:
        ratio = rate["demur"] / rate[other]
        return f"{short(ratio)} ({'meets' if ratio >= TARGETS[other] else 'MISSES'} {TARGETS[other]})"

    header = ["Images a second", "Demur", "Plain pass", "Replication", "Against plain", "Against replication"]
    rows = [
        [precision, *map(short, rate.values()), *(against(rate, other) for other in TARGETS)]
        for precision, rate in rates.items()
    ]
    print_table(title, header, rows)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device.")
    network = subjects.network("resnet50").cuda()
    precisions: list[Precision] = ["float32", "tf32", "float16"]
    rates = {precision: images_a_second(network, SHAPE, precision, rounds=7) for precision in precisions}
    report(f"resnet50 on {torch.cuda.get_device_name()}, T = {subjects.T}, batches of {BATCH}", rates)


if __name__ == "__main__":
    main()
