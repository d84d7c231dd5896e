"""How the cost grows with T and image size: python -m benchmarks.growth"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.compiled import graph, sampling
from benchmarks.subjects import SHAPES
from benchmarks.timing import hardware, print_table, race

SAMPLES, SIZES = (10, 50, 200, 1000), (64, 128, 256, 512)


def row(name: str, calls: dict[int, tuple[Callable[[Tensor], object], Tensor]]) -> list[object]:
    def call(method: Callable[[Tensor], object], images: Tensor, _: None) -> object:
        return method(images)

    methods = {str(key): partial(call, method, images) for key, (method, images) in calls.items()}
    return [name, *race(methods, [None], rounds=3).values()]


def main() -> None:
    rows = [
        row(name, {t: (sampling(graph(name), t), torch.rand(1, *SHAPES[name])) for t in SAMPLES}) for name in SHAPES
    ]
    print_table("Milliseconds for one image, by T", ["", *SAMPLES], rows)
    name = "four-block-cnn"
    sized = {size: (sampling(graph(name, size)), torch.rand(1, 3, size, size)) for size in SIZES}
    print_table("By image size", ["", *SIZES], [row(name, sized)])


if __name__ == "__main__":
    print(hardware())
    main()
