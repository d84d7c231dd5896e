"""How the cost grows with T, image size and batch size: python -m benchmarks.growth"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks import subjects
from benchmarks.subjects import SHAPES
from benchmarks.timing import hardware, print_table, race
from demur.sampling import Sampler

SAMPLES, SIZES, BATCHES = (10, 50, 200, 1000), (64, 128, 256, 512), (1, 4, 16, 64)


def row(name: str, calls: dict[int, tuple[Sampler, Tensor]]) -> list[object]:
    def call(method: Callable[[Tensor], object], images: Tensor, _: None) -> object:
        return method(images)

    methods = {str(key): partial(call, subjects.with_moments(draw), images) for key, (draw, images) in calls.items()}
    return [name, *race(methods, [None], rounds=3).values()]


def with_samples(name: str, samples: int) -> Sampler:
    base = subjects.sampler(name)
    return Sampler(base.engine, base.anatomy, samples=samples, seed=0, device=base.device)


def main() -> None:
    rows = [row(name, {t: (with_samples(name, t), torch.rand(1, *SHAPES[name])) for t in SAMPLES}) for name in SHAPES]
    print_table("Milliseconds for one image, by T", ["", *SAMPLES], rows)
    name = "four-block-cnn"
    sized = {size: (subjects.sampler(name, size), torch.rand(1, 3, size, size)) for size in SIZES}
    print_table("By image size", ["", *SIZES], [row(name, sized)])
    rows = [row(name, {b: (subjects.sampler(name), torch.rand(b, *SHAPES[name])) for b in BATCHES}) for name in SHAPES]
    print_table("Milliseconds for a whole batch, by its size", ["", *BATCHES], rows)


if __name__ == "__main__":
    print(hardware())
    main()
