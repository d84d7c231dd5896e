"""Gal and Ghahramani's regression results: python -m benchmarks.uci FOLDER

FOLDER holds NAME.csv (the target last) and NAME.test-rows.json (the test rows of each split).
The one shortcut: the grid is searched on the first split only, and its choice is used for all.
"""

import argparse
import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import TensorDataset

from demur import BayesianMLP, MCDropoutInference, Trainer, predictive_log_likelihood, weight_decay_from_tau

Table = NDArray[np.float64]

RATES = (0.005, 0.01, 0.05, 0.1)
TAUS = {"concrete": (0.025, 0.05, 0.075), "energy": (0.25, 0.5, 0.75), "yacht": (0.25, 0.5, 0.75)}
PUBLISHED = {"concrete": (4.82, -2.93), "energy": (0.54, -1.21), "yacht": (0.67, -1.25)}
BATCH, LENGTH_SCALE, SAMPLES = 128, 0.01, 10_000


def score(train: Table, test: Table, rate: float, tau: float, epochs: int) -> tuple[float, float]:
    """(RMSE, log-likelihood) in the target's own units."""
    mean, spread = train.mean(0), train.std(0)
    seen, unseen = (torch.tensor((rows - mean) / spread, dtype=torch.float32) for rows in (train, test))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Dropout(rate), BayesianMLP(train.shape[1] - 1, 1, hidden_dims=(50,), dropout_rate=rate))
    steps = epochs * math.ceil(len(train) / BATCH)
    trainer = Trainer(
        model,
        TensorDataset(seen[:, :-1], seen[:, -1]),
        train_num_steps=steps,
        train_batch_size=BATCH,
        weight_decay=weight_decay_from_tau(tau, dropout_rate=rate, length_scale=LENGTH_SCALE, num_data=len(train)),
        save_every=steps + 1,
    )
    trainer.train()
    samples = MCDropoutInference(trainer.ema_model, num_samples=SAMPLES)(unseen[:, :-1]).samples * spread[-1] + mean[-1]
    targets = torch.tensor(test[:, -1])
    error = (samples.mean(0)[:, 0] - targets).square().mean().sqrt()
    return float(error), float(predictive_log_likelihood(samples, targets, tau).mean())


def run(folder: Path, name: str, epochs: int) -> None:
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    splits = [
        (np.delete(table, rows, axis=0), table[rows])
        for rows in json.loads((folder / f"{name}.test-rows.json").read_text())
    ]
    # The splits list no order for their training rows, and the tables are sorted, so shuffle before cutting.
    fitting, validation = np.split(np.random.default_rng(0).permutation(splits[0][0]), [int(0.8 * len(splits[0][0]))])
    rate, tau = max(product(RATES, TAUS[name]), key=lambda pair: score(fitting, validation, *pair, epochs)[1])
    results = np.array([score(train, test, rate, tau, epochs) for train, test in splits])
    means, errors = results.mean(0), results.std(0, ddof=1) / math.sqrt(len(results))
    cells = [
        f"{mean:.2f} ± {error:.2f} | {published}"
        for mean, error, published in zip(means, errors, PUBLISHED[name], strict=True)
    ]
    print(f"| {name} | {rate} | {tau} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=TAUS, default=list(TAUS))
    parser.add_argument("--epochs", type=int, default=4000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Set | p | tau | RMSE | Published | Log-likelihood | Published |\n|---|---|---|---|---|---|---|")
    for name in arguments.sets:
        run(arguments.folder, name, arguments.epochs)
