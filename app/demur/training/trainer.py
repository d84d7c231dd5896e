"""Train any network with dropout, on one device or, under `accelerate launch`, on many."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import TensorDataset, default_collate

from demur.errors import DataError, ModelError, first_line
from demur.networks.outputs import scores_of
from demur.progress import progress_bar
from demur.sampling.inference import MCDropoutInference, Task
from demur.storage import atomic_write

CHECKPOINT_FORMAT = 1
REPORT_EVERY = 20


class Trainer:
    """Minimises the mean squared error or cross-entropy, plus `weight_decay` times the squared weights.

    `dataset` holds (input, target) pairs. `train_batch_size` is per process. Batches and dropout depend
    only on `seed` and the step, so a resumed run continues exactly as the first would have.
    """

    def __init__(
        self,
        model: nn.Module,
        dataset: Any,
        *,
        task: Task = "regression",
        train_lr: float = 1e-3,
        train_num_steps: int = 10_000,
        train_batch_size: int = 128,
        ema_decay: float = 0.995,
        amp: bool = False,
        results_folder: str | PathLike[str] = "./results",
        num_mc_samples: int = 50,
        weight_decay: float = 1e-4,
        tau: float = 1.0,
        save_every: int = 1000,
        seed: int = 0,
    ) -> None:
        self.accelerator = Accelerator()
        if len(dataset) < self.accelerator.num_processes:
            raise DataError(f"A dataset of {len(dataset)} cannot feed {self.accelerator.num_processes} process(es).")
        self.dataset, self.task, self.train_lr, self.train_num_steps = dataset, task, train_lr, train_num_steps
        self.batch_size = min(train_batch_size, len(dataset) // self.accelerator.num_processes)
        self.ema_decay, self.amp, self.weight_decay = ema_decay, amp, weight_decay
        self.results_folder, self.save_every, self.seed = Path(results_folder), save_every, seed
        self.step = 0

        self.model = model.to(self.device)
        self._average = AveragedModel(self.model, multi_avg_fn=self._blend, use_buffers=True)
        self.ema_model = self._average.module.eval().requires_grad_(False)
        self.optimizer = self.make_optimizer()
        self._parallel, wrapped = self.accelerator.prepare(self.model, self.optimizer)
        # A plain run has no use for accelerate's wrapper, which takes as long as a small network's step.
        if self.accelerator.scaler or self.accelerator.distributed_type != DistributedType.NO:
            self.optimizer = wrapped
        self.ema_model.load_state_dict(self.model.state_dict())  # now the first process's weights
        self.inference = MCDropoutInference(self.ema_model, num_samples=num_mc_samples, task=task, tau=tau, seed=seed)

    @property
    def device(self) -> torch.device:
        device: torch.device = self.accelerator.device
        return device

    @property
    def steps_per_epoch(self) -> int:
        return int(len(self.dataset) // (self.batch_size * self.accelerator.num_processes))

    def train(self) -> None:
        """Run until `train_num_steps`, from wherever `load` left off."""
        self.enter_training_mode()
        gpus = [self.device] if self.device.type == "cuda" else []
        with progress_bar(visible=self.accelerator.is_main_process) as bar, torch.random.fork_rng(gpus):
            task = bar.add_task("Training", total=self.train_num_steps)
            for loss in self._steps():
                if self.step % REPORT_EVERY == 0 or self.step in (1, self.train_num_steps):
                    self._require_finite(loss)
                    bar.update(task, completed=self.step, description=self.status(loss.item()))
                if self.step % self.save_every == 0:
                    self._require_finite(loss)
                    self.at_milestone(self.step // self.save_every)
        self.accelerator.wait_for_everyone()

    def save(self, milestone: int | str) -> None:
        if self.accelerator.is_main_process:
            with atomic_write(self.checkpoint_path(milestone)) as file:
                torch.save({"format": CHECKPOINT_FORMAT, **self.state()}, file)

    def load(self, milestone: int | str) -> None:
        self.accelerator.wait_for_everyone()
        self.restore(read_checkpoint(self.checkpoint_path(milestone)))

    def checkpoint_path(self, milestone: int | str) -> Path:
        return checkpoint_in(self.results_folder, milestone)

    # A recipe overrides what follows.

    def make_optimizer(self) -> torch.optim.Optimizer:
        # Adam adds weight_decay * w to the gradient, and lambda * w^2 has the gradient 2 * lambda * w.
        return torch.optim.Adam(self.model.parameters(), self.train_lr, weight_decay=2 * self.weight_decay, fused=True)

    def enter_training_mode(self) -> None:
        self.model.train()

    def learning_rate(self) -> float:
        return self.train_lr

    def fetch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        if type(self.dataset) is TensorDataset:
            inputs, targets = self.dataset[indices]
        else:
            inputs, targets = default_collate([self.dataset[index] for index in indices.tolist()])
        return inputs.to(self.device), targets.to(self.device)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (_cross_entropy if self.task == "classification" else _mean_squared_error)(outputs, targets)

    def status(self, loss: float) -> str:
        return f"loss {loss:.4f}"

    def at_milestone(self, milestone: int) -> None:
        self.save(milestone)

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            "ema": self.ema_model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.ema_model.load_state_dict(state["ema"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step = state["step"]

    def _steps(self) -> Iterator[Tensor]:
        self._average.n_averaged.fill_(self.step)  # at zero it starts afresh, which a resumed run must not
        while self.step < self.train_num_steps:
            self._seed_step()
            inputs, targets = self.fetch(self._indices())
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.amp):
                loss = self.loss(scores_of(self._parallel(inputs)), targets)
            self.accelerator.backward(loss)
            for group in self.optimizer.param_groups:
                group["lr"] = self.learning_rate()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self._average.update_parameters(self.model)
            self.step += 1
            yield loss.detach()

    @torch.no_grad()
    def _blend(self, averages: Sequence[Tensor], latest: Sequence[Tensor], _: object) -> None:
        # The decay starts low, or a short run would mostly average its random start.
        decay = min(self.ema_decay, self.step / (self.step + 9))
        for average, value in zip(averages, latest, strict=True):
            if average.is_floating_point():
                average.lerp_(value, 1 - decay)
            else:
                average.copy_(value)  # BatchNorm's step counter

    def _indices(self) -> Tensor:
        """This process's share of this step's batch."""
        epoch, position = divmod(self.step, self.steps_per_epoch)
        start = (position * self.accelerator.num_processes + self.accelerator.process_index) * self.batch_size
        return _shuffled(len(self.dataset), self.seed, epoch)[start : start + self.batch_size]

    def _seed_step(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.step, self.accelerator.process_index]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _require_finite(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise ModelError(
                f"The loss is {loss.item()} at step {self.step}. Check the data, or lower the learning rate."
            )


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The shapes tell what the targets are."""
    if logits[0].numel() == 1:  # a softmax over one logit would learn nothing
        return binary_cross_entropy_with_logits(logits.flatten().float(), targets.flatten().float())
    if logits.dim() > 2 and targets.numel() < logits.numel():  # a class for each pixel
        return cross_entropy(logits, targets.reshape(len(logits), *logits.shape[2:]).long())
    if targets.numel() == len(targets):  # a class for each row
        return cross_entropy(logits, targets.flatten().long())
    return cross_entropy(logits, targets.float())  # a probability for each class


def _mean_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.numel() != outputs.numel():
        raise DataError(f"Targets of {tuple(targets.shape)} do not fit outputs of {tuple(outputs.shape)}.")
    # Without the reshape, targets of (N,) would broadcast against outputs of (N, 1).
    return mse_loss(outputs.float(), targets.reshape(outputs.shape).float())


def checkpoint_in(folder: Path, milestone: int | str) -> Path:
    return folder / f"model-{milestone}.pt"


def read_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            state: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ModelError(f"{path} is damaged: {first_line(error)}") from error
    if state.get("format") != CHECKPOINT_FORMAT:
        raise ModelError(f"{path} has format {state.get('format')!r}; this Demur reads {CHECKPOINT_FORMAT}.")
    return state


@lru_cache(maxsize=1)
def _shuffled(size: int, seed: int, epoch: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(size))
