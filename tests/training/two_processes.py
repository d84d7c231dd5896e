"""One epoch under `accelerate launch`. Each process records what it saw and what it learned."""

import os
import sys

import torch

from demur import BayesianMLP, Trainer

os.environ["ACCELERATE_USE_CPU"] = "true"
seen = []


class Rows:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        seen.append(index)
        return torch.tensor([index / 64]), torch.tensor(1.0)


torch.manual_seed(int(os.environ["RANK"]))  # different starts, which the trainer must make equal
trainer = Trainer(BayesianMLP(1, 1), Rows(), train_num_steps=4, train_batch_size=8, results_folder=sys.argv[1])
start = trainer.model[0].weight.detach().clone()
trainer.train()
torch.save(
    {"seen": seen, "start": start, "weights": trainer.model.state_dict(), "average": trainer.ema_model.state_dict()},
    f"{sys.argv[1]}/process-{trainer.accelerator.process_index}.pt",
)
trainer.accelerator.end_training()
