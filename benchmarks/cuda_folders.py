"""The bundled models on a GPU, against two CPU threads of the same machine: python -m benchmarks.cuda_folders"""

from functools import partial

import numpy as np
import torch

from benchmarks.timing import hardware, print_table, race, short
from demur import Predictor
from demur.runtime.options import SamplerOptions

DEVICES = {"GPU": SamplerOptions(device="cuda"), "CPU": SamplerOptions(device="cpu", threads=2)}
BATCHES = (1, 16)


def rows_for(model: str) -> list[list[object]]:
    predictors = {device: Predictor(model, options=options) for device, options in DEVICES.items()}
    methods = {device: partial(predictor.assess, draws=False) for device, predictor in predictors.items()}
    shape, rows = predictors["CPU"].manifest.input_shape, []
    for batch in BATCHES:
        batches = list(np.random.default_rng(0).integers(0, 256, (4, batch, *shape), np.uint8))
        timings = race(methods, batches, rounds=7, memory=False)
        on_gpu, on_cpu = (timings[device].ms / batch for device in DEVICES)
        rows.append([model, batch, short(on_gpu), short(on_cpu), short(on_cpu / on_gpu)])
    return rows


def main() -> None:
    rows = [*rows_for("blood-cells"), *rows_for("fetal-head")]
    title = f"From pixels to a decision on {torch.cuda.get_device_name()}, and on {hardware()}"
    print_table(title, ["ms an image", "Batch", "GPU", "Two CPU threads", "Speed-up"], rows)


if __name__ == "__main__":
    main()
