"""What training aims at for each task: its targets, its loss, and the figure by which an epoch is picked."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate

from demur.arrays import Indices
from demur.bundle import Manifest
from demur.certify.ranking import error_auroc
from demur.datasets import ImageSet
from demur.errors import ModelError
from demur.schema import TaskName
from demur.tasks.findings import FindingsTask
from demur.tasks.mask import dice
from demur.tasks.questions import UNKNOWN
from demur.training.augment import AUGMENTATIONS, augment_with_masks

Batches = Iterable[tuple[Tensor, Tensor]]  # of logits and targets

MASK_CACHE_BYTES = 2**28


class Objective(ABC):
    figure: ClassVar[str]  # what `validate` measures
    usual_architecture: ClassVar[str] = "compact-cnn"
    usual_augmentations: ClassVar[tuple[str, ...]] = ("shift", "stain", "colour", "blur", "noise", "jpeg")
    usual_recipe: ClassVar[dict[str, Any]] = {"epochs": 30, "batch_size": 64}

    def __init__(self, manifest: Manifest, images: ImageSet) -> None:
        self.manifest, self.images = manifest, images

    @abstractmethod
    def targets(self, indices: Indices) -> Tensor: ...

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def validate(self, batches: Batches) -> tuple[float, float]:
        """The figure, from 0 to 1 with 1 the best, and the mean loss."""

    @abstractmethod
    def labels_among(self, indices: Indices) -> set[str]:
        """Those of which these images show an example."""

    def identity(self, indices: Indices) -> bytes:
        """It changes if the labels of these images do."""
        return "\n".join(self.images.labels[indices]).encode()

    def augment(self, pixels: Tensor, targets: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        for name in names:
            pixels = AUGMENTATIONS[name](pixels)
        return pixels, targets


class ClassObjective(Objective):
    figure = "accuracy"

    def __init__(self, manifest: Manifest, images: ImageSet) -> None:
        super().__init__(manifest, images)
        self._classes = images.class_numbers(manifest.labels).astype(np.int64)

    def targets(self, indices: Indices) -> Tensor:
        return torch.from_numpy(self._classes[indices])

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(_one_row_each(logits, self.manifest), targets)

    def validate(self, batches: Batches) -> tuple[float, float]:
        images, right, loss = 0, 0, 0.0
        for logits, targets in batches:
            images += len(targets)
            right += int((logits.flatten(1).argmax(1) == targets).sum())
            loss += float(self.loss(logits, targets)) * len(targets)
        return right / images, loss / images

    def labels_among(self, indices: Indices) -> set[str]:
        return set(self.images.labels[indices])

    def identity(self, indices: Indices) -> bytes:
        return self._classes[indices].tobytes()  # as in the checkpoints of earlier releases


class FindingsObjective(Objective):
    figure = "mean AUROC"  # by accuracy, the best epoch for a rare finding would be one that never finds it

    def __init__(self, manifest: Manifest, images: ImageSet) -> None:
        super().__init__(manifest, images)
        self._truth = FindingsTask(manifest.labels).numbers(images.entries)

    def targets(self, indices: Indices) -> Tensor:
        return torch.from_numpy(self._truth[indices])

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """An unknown finding teaches nothing."""
        is_known, logits = targets != UNKNOWN, _one_row_each(logits, self.manifest).float()
        total = binary_cross_entropy_with_logits(logits, targets.float(), weight=is_known.float(), reduction="sum")
        return total / is_known.sum().clamp(min=1)

    def validate(self, batches: Batches) -> tuple[float, float]:
        logits, targets = (torch.cat(parts).flatten(1).cpu() for parts in zip(*batches, strict=True))
        by_finding = zip(logits.double().numpy().T, targets.numpy().T, strict=True)
        areas = [error_auroc(scores[truth != UNKNOWN], truth[truth != UNKNOWN] == 1) for scores, truth in by_finding]
        measured = [area for area in areas if area is not None]
        return float(np.mean(measured or [0.5])), float(self.loss(logits, targets))

    def labels_among(self, indices: Indices) -> set[str]:
        is_shown = (self._truth[indices] == 1).any(0)
        return {label for label, shown in zip(self.manifest.labels, is_shown, strict=True) if shown}


class MaskObjective(Objective):
    figure = "mean Dice"
    usual_architecture = "compact-unet"
    usual_augmentations = ("warp", "light", "colour", "blur", "noise")
    usual_recipe = {"epochs": 60, "batch_size": 8}

    def __init__(self, manifest: Manifest, images: ImageSet) -> None:
        super().__init__(manifest, images)
        self._cache: dict[int, np.ndarray] = {}

    def targets(self, indices: Indices) -> Tensor:
        """[images, labels, size, size]: the share of each pixel that each label covers. It keeps an edge's place."""
        return torch.from_numpy(np.stack([self._shares(index) for index in indices.tolist()])) / 255

    def augment(self, pixels: Tensor, targets: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        return augment_with_masks(pixels, targets, names)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, and one less the soft Dice, without which a small outline would count for little."""
        logits = self._for_each_label(logits, targets)
        drawn, true = logits.softmax(1)[:, 1:], targets[:, 1:]
        soft_dice = (2 * (drawn * true).sum((2, 3)) + 1) / ((drawn + true).sum((2, 3)) + 1)
        return cross_entropy(logits, targets) + 1 - soft_dice.mean()

    def validate(self, batches: Batches) -> tuple[float, float]:
        dices, loss = [], 0.0
        for logits, targets in batches:
            drawn, true = (
                each.argmax(1).byte().cpu().numpy() for each in (self._for_each_label(logits, targets), targets)
            )
            dices += list(map(dice, drawn, true))
            loss += float(self.loss(logits, targets)) * len(targets)
        return float(np.mean(dices)), loss / len(dices)

    def labels_among(self, indices: Indices) -> set[str]:
        masks = [image.mask for image in self.images.at(indices) if image.mask]
        return {self.manifest.labels[number] for mask in masks for number in (0, *mask.label_of.values())}

    def _for_each_label(self, logits: Tensor, targets: Tensor) -> Tensor:
        """At the targets' size. A single output scores label 1 against a background of 0."""
        if logits.dim() != 4 or min(logits.shape[2:]) < 2:
            raise ModelError(f"{self.manifest.architecture.name} gives no map of pixels. Use compact-unet or smp:NAME.")
        logits = interpolate(logits.float(), targets.shape[2:], mode="bilinear")
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits

    def _shares(self, index: int) -> np.ndarray:
        if index in self._cache:
            return self._cache[index]
        file, side = self.images.entries[index].mask, self.manifest.preprocessing.size
        assert file
        mask = file.read()
        planes = (Image.fromarray(mask == number).convert("L") for number in range(len(self.manifest.labels)))
        shares = np.stack([np.asarray(plane.resize((side, side), Image.Resampling.BOX)) for plane in planes])
        if len(self._cache) * shares.nbytes < MASK_CACHE_BYTES:
            self._cache[index] = shares
        return shares


OBJECTIVES: dict[TaskName, type[Objective]] = {
    "class": ClassObjective,
    "findings": FindingsObjective,
    "mask": MaskObjective,
}


def _one_row_each(logits: Tensor, manifest: Manifest) -> Tensor:
    if logits.dim() > 2 and logits[0].numel() > logits.shape[1]:
        raise ModelError(f"{manifest.architecture.name} gives a map of pixels. That is for --task mask.")
    return logits.flatten(1)
