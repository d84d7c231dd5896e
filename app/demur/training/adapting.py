"""Start training from a model folder, whose labels and task need not be those of the new images."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Indices
from demur.bundle import Architecture, Bundle, Manifest
from demur.bundle.manifest import ENSEMBLE, ONNX, Parent
from demur.datasets import ImageSet, Part
from demur.datasets.labels import Labelled, Labels
from demur.datasets.record import Record
from demur.datasets.splits import PARTS, split_for_training
from demur.errors import ModelError
from demur.images import Preprocessing
from demur.importing.from_checkpoint import has_dropout
from demur.importing.request import ADDED_DROPOUT
from demur.networks.catalogue import OWN_PREPROCESSING
from demur.tasks import TASKS
from demur.training.carrying import carry_trunk, counterpart
from demur.training.objectives import OBJECTIVES
from demur.training.preparing import Flags, manifest_for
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
        before = parent.manifest
        self._parent, self._flags = parent, flags
        self._changes_kind = TASKS[flags.task].draws_pixels != before.as_task().draws_pixels
        self._preprocessing = _preprocessing_for(parent, flags, changes_kind=self._changes_kind)
        self.labels = (
            Labels(known=before.labels, mask_values=before.mask_values) if flags.task == before.task else Labels()
        )
        self.symmetries = () if self._changes_kind else before.symmetries
        self.spent = Record(parent.arrays("splits"))

    def network(self, data: Labelled) -> tuple[Manifest, nn.Module]:
        """The parent's, with a row in its classifier for each label. No certificate carries over."""
        parent, before, flags = self._parent, self._parent.manifest, self._flags
        if self._changes_kind:
            architecture = counterpart(before.architecture, draws_pixels=TASKS[flags.task].draws_pixels)
        else:
            architecture = _with_outputs(before.architecture, len(data.labels))
        manifest = manifest_for(
            flags.task,
            data,
            architecture.model_copy(update={"dropout": flags.dropout or architecture.dropout}),
            preprocessing=self._preprocessing,
            samples=before.samples,
            seed=before.seed,
            credit=" ".join(dict.fromkeys(filter(None, [before.credit, flags.credit]))) or None,
            origin=before.origin,
            parent=Parent(name=parent.name, version=before.version),
        )
        weights = parent.network(trust_code=flags.trust_code).state_dict()
        torch.manual_seed(flags.seed)
        if not self._changes_kind:
            return manifest, self._with_new_rows(manifest, weights)
        if not has_dropout(manifest, manifest.new_network()):
            manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
        network = manifest.new_network()
        carry_trunk(weights, network, parent.name)
        return manifest, network

    def _with_new_rows(self, manifest: Manifest, weights: dict[str, Tensor]) -> nn.Module:
        before, trust_code = self._parent.manifest, self._flags.trust_code
        # The tensors that have a row for each label are those that grow with one more.
        count = len(before.labels) + 1
        stand_in = {"labels": tuple(map(str, range(count))), "architecture": _with_outputs(before.architecture, count)}
        wider = before.model_copy(update=stand_in).new_network(trust_code=trust_code).state_dict()
        by_label = [key for key, tensor in weights.items() if tensor.shape != wider[key].shape]
        if not by_label and (manifest.labels, manifest.outputs) != (before.labels, before.outputs):
            raise ModelError(f"{before.architecture.name} takes no num_classes, so its classes cannot be changed.")

        network = manifest.new_network(trust_code=trust_code)
        if manifest.task == before.task:
            rows = {key: _rows_for(manifest, weights[key], before) for key in by_label}
            _report_classes(self._parent, manifest.labels)
        else:  # the old rows answered another question
            rows = {key: network.state_dict()[key] for key in by_label}
        network.load_state_dict(weights | rows)
        return network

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
        if self._changes_kind:  # much of the network is new
            return OBJECTIVES[self._flags.task].usual_recipe | {"learning_rate": LEARNING_RATE}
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


def _preprocessing_for(parent: Bundle, flags: Flags, *, changes_kind: bool) -> Preprocessing:
    """The parent's own. To or from a mask, the size may change, and a mask takes no crop."""
    own, usual, chosen = parent.manifest.preprocessing, Preprocessing(size=1), flags.preprocessing
    if changes_kind:
        own = own.model_copy(update={"size": chosen.get("size", own.size), "crop": None})
    given = {name: value for name, value in chosen.items() if name not in ALWAYS_SET or value != getattr(usual, name)}
    asked = Preprocessing(**dict(own) | given)
    if changed := [f"--{name}" for name in given if getattr(asked, name) != getattr(own, name)]:
        raise ModelError(f"--from keeps the preprocessing of {parent.name}. Leave out {listed(changed)}.")
    return own


def _with_outputs(architecture: Architecture, outputs: int) -> Architecture:
    head = architecture.head
    if head:
        last = max(place for place, (kind, *_) in enumerate(head.layers) if str(kind).startswith("linear"))
        layers = (*head.layers[:last], (*head.layers[last][:2], outputs), *head.layers[last + 1 :])
        head = head.model_copy(update={"layers": layers})
    return architecture.model_copy(update={"head": head, "single_output": False})


def _rows_for(manifest: Manifest, rows: Tensor, before: Manifest) -> Tensor:
    """A new label starts as the average of the old ones."""
    if before.architecture.single_output:  # a softmax of these two is its sigmoid
        rows = torch.cat([-rows / 2, rows / 2])
    by_label = dict(zip(before.labels, rows, strict=True))
    new_rows = torch.stack([by_label.get(label, rows.mean(0)) for label in manifest.labels])
    return new_rows[1:] - new_rows[:1] if manifest.architecture.single_output else new_rows


def _report_classes(parent: Bundle, labels: Sequence[str]) -> None:
    known = parent.manifest.labels
    if new := [label for label in labels if label not in known]:
        log.info("New to %s: %s.", parent.name, listed(new))
    if (dropped := [label for label in known if label not in labels]) and len(new) < len(labels):
        log.warning("The new model will not know %s. If such images occur here, add some.", listed(dropped))
