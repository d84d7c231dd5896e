"""resnet50 on a GPU, against input replication. `make gpu` runs it; it needs only torch and torchvision."""

import sys

import torch

from benchmarks import subjects
from benchmarks.timing import print_table, race, short
from demur.sampling import SamplerOptions, load_sampler
from demur.sampling.precision import computing_in

SHAPE = (3, 224, 224)


def main() -> None:
    model, on_gpu = subjects.network("resnet50").cuda(), SamplerOptions(device="cuda")
    replicate = subjects.replicating(model)

    def replicate_in_float32(images: torch.Tensor) -> object:
        with computing_in("float32"):
            return torch.stack(torch.var_mean(replicate(images.cuda()), dim=0)).cpu()

    # Every method starts from the host's memory and ends there, so none needs a synchronise.
    methods = {"Input replication, float32": replicate_in_float32}
    for precision in ("float32", "tf32", "float16"):
        draw = load_sampler(lambda: model, SHAPE, precision=precision, options=on_gpu)
        methods[f"Demur, {precision}"] = subjects.with_moments(draw)
    for batch in (1, 4):
        timings = race(methods, torch.rand(4, batch, *SHAPE).unbind(), rounds=7)
        baseline = next(iter(timings.values())).ms
        rows = [[name, timing, short(baseline / timing.ms)] for name, timing in timings.items()]
        print_table(f"{torch.cuda.get_device_name()}, batch {batch}, T = {subjects.T}", ["", "ms", "Speed-up"], rows)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device.")
    main()
