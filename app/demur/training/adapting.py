"""Start training from a model folder, whose classes need not be those of the new images."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Indices
from demur.bundle import Bundle, Manifest
from demur.bundle.manifest import ENSEMBLE, ONNX, Parent
from demur.datasets import ImageSet, Part
from demur.datasets.record import Record, Role, roles_of
from demur.datasets.splits import PARTS, split_for_training
from demur.errors import ModelError
from demur.images import Preprocessing
from demur.networks.catalogue import OWN_PREPROCESSING
from demur.wording import counted, listed

log = logging.getLogger(__name__)

BATCH_SIZE, LEAST_STEPS, LEAST_EPOCHS = 16, 600, 10
LEARNING_RATE, GENTLE_RATE = 1e-3, 1e-4  # for Demur's own small networks; for any other
ALWAYS_SET = ("antialias", "background", "intensity")  # these flags have a value even when they are left out
ENOUGH_TO_SPLIT = 220  # images. The usual share of fewer could not certify even 10%, and training would miss them.
ENOUGH_TO_PICK_AN_EPOCH = 100  # val images. Among fewer, the best epoch is only the luckiest.


def require_trainable(parent: Bundle) -> None:
    manifest = parent.manifest
    if manifest.architecture.name == ONNX:
        raise ModelError(f"{parent.name} came from an ONNX file, which cannot be trained. Import its checkpoint.")
    if manifest.architecture.name == ENSEMBLE:
        raise ModelError(f"{parent.name} is an ensemble, which cannot be trained. Adapt each member, and import those.")
    if manifest.activation == "none":
        raise ModelError(f"The network of {parent.name} ends in probabilities, and training needs its logits.")


def require_its_preprocessing(parent: Bundle, chosen: Mapping[str, Any]) -> None:
    own, usual = parent.manifest.preprocessing, Preprocessing(size=1)
    given = {name: value for name, value in chosen.items() if name not in ALWAYS_SET or value != getattr(usual, name)}
    asked = Preprocessing(**dict(own) | given)
    if changed := [f"--{name}" for name in given if getattr(asked, name) != getattr(own, name)]:
        raise ModelError(f"--from keeps the preprocessing of {parent.name}. Leave out {listed(changed)}.")


def adapted_network(
    parent: Bundle, labels: Sequence[str], *, dropout: float | None, credit: str | None, seed: int, trust_code: bool
) -> tuple[Manifest, nn.Module]:
    """The parent's network, with a row in its classifier for each label. No certificate carries over."""
    before = parent.manifest
    manifest = Manifest(
        architecture=_with_outputs(before, len(labels)).architecture,
        labels=tuple(labels),
        preprocessing=before.preprocessing,
        samples=before.samples,
        seed=before.seed,
        credit=" ".join(dict.fromkeys(filter(None, [before.credit, credit]))) or None,
        origin=before.origin,
        parent=Parent(name=parent.name, version=before.version),
    )
    manifest = manifest.with_architecture(dropout=dropout or before.architecture.dropout)
    weights = parent.network(trust_code=trust_code).state_dict()
    wider = _with_outputs(before, len(before.labels) + 1).new_network(trust_code=trust_code).state_dict()
    by_class = [key for key, tensor in weights.items() if tensor.shape != wider[key].shape]
    if not by_class and (manifest.labels != before.labels or before.architecture.single_output):
        raise ModelError(f"{before.architecture.name} takes no num_classes, so its classes cannot be changed.")

    torch.manual_seed(seed)
    network = manifest.new_network(trust_code=trust_code)
    network.load_state_dict(weights | {key: _rows_for(labels, weights[key], before) for key in by_class})
    _report_classes(parent, labels)
    return manifest, network


def usual_recipe(
    parent: Bundle, parts: Mapping[Part, Indices], batch_size: int | None, *, freeze_backbone: bool
) -> dict[str, Any]:
    """The `Recipe` fields for flags that were left out. A few images need small batches and many passes."""
    batch_size = batch_size or BATCH_SIZE
    steps_per_epoch = max(1, len(parts["train"]) // batch_size)
    is_large = parent.manifest.architecture.name not in OWN_PREPROCESSING
    return {
        "batch_size": batch_size,
        "epochs": max(LEAST_EPOCHS, math.ceil(LEAST_STEPS / steps_per_epoch)),
        "learning_rate": GENTLE_RATE if is_large and not freeze_backbone else LEARNING_RATE,
        "keep_last": len(parts["val"]) < ENOUGH_TO_PICK_AN_EPOCH,
    }


def split_for_adapting(
    images: ImageSet, seed: int, shares: Sequence[float] | None, spent: Record
) -> dict[Part, Indices]:
    """What trained the parent can judge its child no better. Those images train again, unless the data says not."""
    has_own_parts = any(entry.part not in (None, "train") for entry in images.entries)
    if len(images) < ENOUGH_TO_SPLIT and not (shares or has_own_parts):
        return {part: np.arange(len(images) if part == "train" else 0) for part in PARTS}
    parts, _ = split_for_training(images, seed, shares)
    is_undeclared = np.array([entry.part is None for entry in images.entries])
    seen = np.flatnonzero((roles_of(images, spent) == Role.TRAIN) & is_undeclared)
    moved = {part: np.setdiff1d(members, seen) for part, members in parts.items()}
    moved["train"] = np.union1d(parts["train"], seen)
    if count := len(moved["train"]) - len(parts["train"]):
        log.info("Moving %s that trained the parent to the train part.", counted(count, "image"))
    return moved


def _with_outputs(manifest: Manifest, classes: int) -> Manifest:
    """One output for each class. Only their number matters to the network, so the labels are stand-ins."""
    head = manifest.architecture.head
    if head:
        last = max(place for place, (kind, *_) in enumerate(head.layers) if str(kind).startswith("linear"))
        layers = (*head.layers[:last], (*head.layers[last][:2], classes), *head.layers[last + 1 :])
        head = head.model_copy(update={"layers": layers})
    architecture = dict(manifest.architecture) | {"head": head, "single_output": False}
    return manifest.replace(architecture=architecture, labels=tuple(map(str, range(classes))))


def _rows_for(labels: Sequence[str], rows: Tensor, before: Manifest) -> Tensor:
    """A new class starts as the average of the old ones."""
    if before.architecture.single_output:  # a softmax of these two is its sigmoid
        rows = torch.cat([-rows / 2, rows / 2])
    by_label = dict(zip(before.labels, rows, strict=True))
    return torch.stack([by_label.get(label, rows.mean(0)) for label in labels])


def _report_classes(parent: Bundle, labels: Sequence[str]) -> None:
    known = parent.manifest.labels
    if new := [label for label in labels if label not in known]:
        log.info("New to %s: %s.", parent.name, listed(new))
    if (dropped := [label for label in known if label not in labels]) and len(new) < len(labels):
        log.warning("The new model will not know %s. If such images occur here, add some.", listed(dropped))
