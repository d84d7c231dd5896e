"""The recipe behind `demur train`: labelled images -> a model."""

import hashlib
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from demur.arrays import Indices
from demur.bundle import Manifest
from demur.datasets import ImageSet, Part
from demur.errors import ModelError
from demur.networks import classifier_of
from demur.networks.outputs import scores_of
from demur.training.augment import AUGMENTATIONS
from demur.training.objectives import OBJECTIVES
from demur.training.trainer import Trainer, checkpoint_in, read_checkpoint
from demur.values import Value

log = logging.getLogger(__name__)

LATEST = "latest"
WARM_UP_SHARE = 0.05
MAX_EPOCHS_REPORTED = 30
# What later releases changed in how a run begins. One that is resumed keeps to those that it began with.
LOOKALIKES, PATHS, SQUASH = RULES = ("lookalikes", "groups from paths", "timm's squash")


class Recipe(Value):
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    augment: tuple[str, ...] = ()
    pretrained: bool = False
    freeze_backbone: bool = False
    amp: bool = False
    keep_last: bool = False  # rather than the epoch that did best on val
    seed: int = Field(0, ge=0)

    @field_validator("augment")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= set(AUGMENTATIONS):
            raise ValueError(f"choose from {', '.join(AUGMENTATIONS)}, or none")
        return names


def unfinished_run(folder: Path) -> dict[str, Any]:
    """The settings of the run that was interrupted there, if any."""
    path = checkpoint_in(folder, LATEST)
    return dict(read_checkpoint(path).get("run", {})) if path.exists() else {}


class ClassifierTrainer(Trainer):
    """AdamW on a cosine schedule. After each epoch it validates, keeps the best weights and saves."""

    def __init__(
        self,
        network: nn.Module,
        manifest: Manifest,
        images: ImageSet,
        parts: Mapping[Part, Indices],
        recipe: Recipe,
        folder: Path,
        *,
        rules: Collection[str] = RULES,
    ) -> None:
        self.rules = rules
        self.manifest, self.images, self.validation, self.recipe = manifest, images, parts["val"], recipe
        self.objective = OBJECTIVES[manifest.task](manifest, images)
        self.best: dict[str, Any] = {}
        self.on_val = ""  # the objective's figure after the latest epoch, in words
        # Channels-last is faster, but breaks the `x.view(len(x), -1)` that users' networks often hold.
        is_users = manifest.architecture.name.startswith("python:")
        self.layout = torch.contiguous_format if is_users else torch.channels_last
        if recipe.freeze_backbone:
            network.requires_grad_(False)
            classifier_of(network, manifest.input_shape).requires_grad_(True)
        super().__init__(
            network.to(memory_format=self.layout),
            parts["train"],
            task="classification",
            train_lr=recipe.learning_rate,
            train_batch_size=recipe.batch_size,
            weight_decay=recipe.weight_decay,
            amp=recipe.amp,
            results_folder=folder,
            seed=recipe.seed,
        )
        self.save_every = self.steps_per_epoch
        self.train_num_steps = recipe.epochs * self.steps_per_epoch

    def best_network(self) -> nn.Module:
        self.ema_model.load_state_dict(self.best["weights"])
        return self.ema_model

    def make_optimizer(self) -> torch.optim.Optimizer:
        free = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        matrices = {"params": [weight for weight in free if weight.dim() > 1], "weight_decay": self.weight_decay}
        biases_and_norms = {"params": [weight for weight in free if weight.dim() <= 1], "weight_decay": 0.0}
        return torch.optim.AdamW([matrices, biases_and_norms], self.train_lr)

    def enter_training_mode(self) -> None:
        self.model.train()
        if self.recipe.freeze_backbone:
            for layer in self.model.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()  # its statistics are part of the backbone

    def learning_rate(self) -> float:
        done = (self.step + 0.5) / self.train_num_steps
        warm_up, cosine_decay = done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2
        return self.train_lr * min(warm_up, cosine_decay)

    def fetch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return self._batch(self.dataset[indices.numpy()], self.recipe.augment)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.objective.loss(outputs, targets)

    def status(self, loss: float) -> str:
        return ", ".join(filter(None, [super().status(loss), self.on_val]))

    def in_words(self, figure: float) -> str:
        return f"val {self.objective.figure} {figure:.2%}" if len(self.validation) else ""

    def at_milestone(self, milestone: int) -> None:
        figure, loss = self.objective.validate(self._validation_batches()) if len(self.validation) else (0, 0)
        self.on_val = self.in_words(figure)
        # Stored checkpoints call any figure accuracy.
        if self.recipe.keep_last or not self.best or (figure, -loss) > (self.best["accuracy"], -self.best["loss"]):
            weights = {key: value.clone() for key, value in self.ema_model.state_dict().items()}
            self.best = {"accuracy": figure, "loss": loss, "epoch": milestone, "weights": weights}
        self.save(LATEST)
        is_reported = milestone % math.ceil(self.recipe.epochs / MAX_EPOCHS_REPORTED) == 0
        if is_reported and self.accelerator.is_main_process:
            on_val = f": val loss {loss:.4f}, {self.on_val}" if self.on_val else ""
            log.info("Epoch %d of %d%s", milestone, self.recipe.epochs, on_val)

    def state(self) -> dict[str, Any]:
        return super().state() | {"best": self.best, "run": self._run()}

    def restore(self, state: dict[str, Any]) -> None:
        saved = state["run"]
        if changed := [name for name, value in self._run().items() if saved.get(name, value) != value]:
            raise ModelError(f"Cannot resume: the run began with other {', '.join(changed)}. Repeat its command.")
        super().restore(state)
        self.best = state["best"]

    def _run(self) -> dict[str, Any]:
        """What must not change between a run and its resumption."""
        used = np.concatenate([self.dataset, self.validation])
        data = hashlib.sha256(self.images.fingerprints[used].tobytes() + self.objective.identity(used))
        model = {"model settings": self.manifest.version, "processes": self.accelerator.num_processes}
        model["parent"] = self.manifest.parent.version if self.manifest.parent else ""
        split = {"data": data.hexdigest()} | dict.fromkeys(self.rules, True)
        return self.recipe.model_dump(mode="json") | model | split

    def _batch(self, indices: Indices, augment: tuple[str, ...] = ()) -> tuple[Tensor, Tensor]:
        pixels = torch.from_numpy(self.images.pixels(indices))
        pixels, targets = self.objective.augment(pixels, self.objective.targets(indices), augment)
        inputs = torch.from_numpy(self.manifest.preprocessing.normalise(pixels.numpy()))
        return inputs.to(self.device, memory_format=self.layout), targets.to(self.device)

    @torch.no_grad()
    def _validation_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self.validation), self.batch_size):
            inputs, targets = self._batch(self.validation[start : start + self.batch_size])
            yield scores_of(self.ema_model(inputs)), targets
