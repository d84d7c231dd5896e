"""Accuracy against labels spent on digits: python -m benchmarks.active_learning MNIST.npz"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from demur import BayesianCNN, Trainer

BUDGETS = range(20, 301, 40)
CANDIDATES = 2000  # scored in each round
STEPS, SAMPLES, WIDTH = 300, 20, 8


def accuracies(pool: TensorDataset, test: TensorDataset, seed: int, *, by_information: bool) -> list[float]:
    """Both strategies start from the same two images of each digit, and train from scratch in each round."""
    rng, (images, labels) = np.random.default_rng(seed), pool.tensors
    labelled = np.concatenate([rng.choice(np.flatnonzero(labels == digit), 2, replace=False) for digit in range(10)])
    curve = []
    for budget in BUDGETS:
        torch.manual_seed(seed)
        trainer = Trainer(
            BayesianCNN(base_channels=WIDTH),
            TensorDataset(*pool[labelled]),
            task="classification",
            train_lr=3e-3,
            train_num_steps=STEPS,
            train_batch_size=32,
            num_mc_samples=SAMPLES,
            seed=seed,
        )
        trainer.train()
        with torch.no_grad():
            guesses = torch.cat([trainer.ema_model(part).argmax(1) for part in test.tensors[0].split(250)])
        curve.append(float((guesses == test.tensors[1]).float().mean()))
        candidates = rng.permutation(np.setdiff1d(np.arange(len(labels)), labelled))[:CANDIDATES]
        if by_information and budget < BUDGETS[-1]:
            candidates = candidates[trainer.inference.mutual_information(images[candidates]).argsort(descending=True)]
        labelled = np.concatenate([labelled, candidates[: BUDGETS.step]])
    return curve


def load(file: Path, part: str) -> TensorDataset:
    with np.load(file) as arrays:
        images: Tensor = torch.tensor(arrays[f"{part}_images"])[:, None] / 255
        return TensorDataset(images, torch.tensor(arrays[f"{part}_labels"]).flatten().long())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    pool, test = load(arguments.file, "train"), load(arguments.file, "test")
    print(f"| Labels | {' | '.join(map(str, BUDGETS))} |\n|---{'|---' * len(BUDGETS)}|")
    for name, informed in (("Mutual information", True), ("Random", False)):
        curves = 100 * np.array(
            [accuracies(pool, test, seed, by_information=informed) for seed in range(arguments.seeds)]
        )
        cells = (f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in curves.T)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
