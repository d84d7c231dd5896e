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
from demur.datasets.record import Record
from demur.datasets.splits import PARTS, split_for_training
from demur.errors import ModelError
from demur.images import Preprocessing
from demur.networks.catalogue import OWN_PREPROCESSING
from demur.training.preparing import Flags
from demur.wording import counted, listed

log = logging.getLogger(__name__)

BATCH_SIZE, LEAST_STEPS, LEAST_EPOCHS = 16, 600, 10
LEARNING_RATE, GENTLE_RATE = 1e-3, 1e-4  # for Demur's own small networks; for any other
ALWAYS_SET = ("antialias", "background", "intensity")  # these flags have a value even when they are left out
ENOUGH_TO_SPLIT = 220  # images. The usual share of fewer could not certify even 10%, and training would miss them.
ENOUGH_TO_PICK_AN_EPOCH = 100  # val images. Among fewer, the best epoch is only the luckiest.


class AdaptedStart:
    """It has the members of `preparing.FreshStart`."""

    def __init__(self, parent: Bundle, flags: Flags) -> None:
        _require_trainable(parent)
        _require_its_preprocessing(parent, flags.preprocessing)
        self._parent, self._flags = parent, flags
        self.known_labels, self.symmetries = parent.manifest.labels, parent.manifest.symmetries
        self.spent = Record(parent.arrays("splits"))

    def network(self, labels: tuple[str, ...]) -> tuple[Manifest, nn.Module]:
        """The parent's, with a row in its classifier for each label. No certificate carries over."""
        parent, before, flags = self._parent, self._parent.manifest, self._flags
        manifest = Manifest(
            architecture=_with_outputs(before, len(labels)).architecture,
            labels=labels,
            preprocessing=before.preprocessing,
            samples=before.samples,
            seed=before.seed,
            credit=" ".join(dict.fromkeys(filter(None, [before.credit, flags.credit]))) or None,
            origin=before.origin,
            parent=Parent(name=parent.name, version=before.version),
        ).with_architecture(dropout=flags.dropout or before.architecture.dropout)

        # The tensors that have a row for each class are those that grow with one more.
        weights = parent.network(trust_code=flags.trust_code).state_dict()
        wider = _with_outputs(before, len(before.labels) + 1).new_network(trust_code=flags.trust_code).state_dict()
        by_class = [key for key, tensor in weights.items() if tensor.shape != wider[key].shape]
        if not by_class and (labels != before.labels or before.architecture.single_output):
            raise ModelError(f"{before.architecture.name} takes no num_classes, so its classes cannot be changed.")

        network = manifest.new_network(trust_code=flags.trust_code)
        network.load_state_dict(weights | {key: _rows_for(labels, weights[key], before) for key in by_class})
        _report_classes(parent, labels)
        return manifest, network

    def split(self, images: ImageSet, shares: Sequence[float] | None) -> dict[Part, Indices]:
        """What trained the parent can judge its child no better, so it is never cut out for another part."""
        if not self.spent.knows_training:
            log.warning("Only you know which images trained %s. Put any that are here in train.", self._parent.name)
        has_own_parts = any(entry.part not in (None, "train") for entry in images.entries)
        if len(images) < ENOUGH_TO_SPLIT and not (shares or has_own_parts):
            return {part: np.arange(len(images) if part == "train" else 0) for part in PARTS}

        parts, _ = split_for_training(images, self._flags.seed, shares)
        declared = np.array([entry.part or "" for entry in images.entries])
        trained_it = np.isin(images.units, images.units[self.spent.holds(images, "train")])
        if not self.spent.knows_training:
            trained_it |= declared == "train"
        to_train = np.flatnonzero(trained_it & ~np.isin(declared, PARTS[1:]))
        moved = {part: np.setdiff1d(members, to_train) for part, members in parts.items()}
        moved["train"] = np.union1d(parts["train"], to_train)
        if count := len(moved["train"]) - len(parts["train"]):
            log.info("Keeping %s that trained the parent in the train part.", counted(count, "further image"))
        return moved

    def usual_recipe(self, parts: Mapping[Part, Indices], batch_size: int | None) -> dict[str, Any]:
        """A few images need small batches and many passes."""
        steps_per_epoch = max(1, len(parts["train"]) // (batch_size or BATCH_SIZE))
        is_large = self._parent.manifest.architecture.name not in OWN_PREPROCESSING
        return {
            "batch_size": BATCH_SIZE,
            "epochs": max(LEAST_EPOCHS, math.ceil(LEAST_STEPS / steps_per_epoch)),
            "learning_rate": GENTLE_RATE if is_large and not self._flags.freeze_backbone else LEARNING_RATE,
            "keep_last": len(parts["val"]) < ENOUGH_TO_PICK_AN_EPOCH,
        }


def _require_trainable(parent: Bundle) -> None:
    manifest = parent.manifest
    if manifest.architecture.name == ONNX:
        raise ModelError(f"{parent.name} came from an ONNX file, which cannot be trained. Import its checkpoint.")
    if manifest.architecture.name == ENSEMBLE:
        raise ModelError(f"{parent.name} is an ensemble, which cannot be trained. Adapt each member, and import those.")
    if manifest.activation == "none":
        raise ModelError(f"The network of {parent.name} ends in probabilities, and training needs its logits.")


def _require_its_preprocessing(parent: Bundle, chosen: Mapping[str, Any]) -> None:
    own, usual = parent.manifest.preprocessing, Preprocessing(size=1)
    given = {name: value for name, value in chosen.items() if name not in ALWAYS_SET or value != getattr(usual, name)}
    asked = Preprocessing(**dict(own) | given)
    if changed := [f"--{name}" for name in given if getattr(asked, name) != getattr(own, name)]:
        raise ModelError(f"--from keeps the preprocessing of {parent.name}. Leave out {listed(changed)}.")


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
