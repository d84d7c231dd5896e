"""Adapt blood-cells on 100 cells of another laboratory, and test it on the rest: python -m benchmarks.adapting DIR"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import hardware, print_table
from demur import Predictor

PER_CLASS, DRAWS = 20, 3
STARTS = {
    "From blood-cells": ["--from", "blood-cells"],
    "From nothing, with as many steps": ["--epochs", "100", "--batch-size", "16"],
}


def trial(data: Path, flags: list[str], seed: int) -> tuple[float, float]:
    """Its accuracy if it answers everything, and the seconds that the whole command took."""
    chance, rest = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as name:
        for label in sorted(data.iterdir()):
            files = chance.permutation(sorted(label.iterdir())).tolist()
            rest += files[PER_CLASS:]
            Path(name, "cells", label.name).mkdir(parents=True)
            for file in files[:PER_CLASS]:
                Path(name, "cells", label.name, file.name).symlink_to(file.resolve())
        began = time.perf_counter()
        command = [sys.executable, "-m", "demur", "train", "cells", "--out", "model", *flags]
        subprocess.run(command, cwd=name, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        answers = Predictor(Path(name, "model")).predict_many(rest)
        return np.mean([each.label == file.parent.name for each, file in zip(answers, rest, strict=True)]), seconds


if __name__ == "__main__":
    print(hardware())
    for start, flags in STARTS.items():
        trials = [trial(Path(sys.argv[1]), flags, seed) for seed in range(DRAWS)]
        rows = [[seed, f"{accuracy:.2%}", f"{seconds:.0f}"] for seed, (accuracy, seconds) in enumerate(trials)]
        print_table(start, ["Draw", "Right, of the rest", "Seconds"], rows)
