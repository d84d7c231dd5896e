"""Before `demur train` takes a step: its network, its device, and what its split will be able to prove."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from demur.arrays import Indices
from demur.bundle import Architecture, Manifest
from demur.certify.advice import MEANWHILE, best_rate, least_units, new_units_needed
from demur.certify.promises import are_large_groups
from demur.certify.questions import shared_confidence
from demur.datasets import ImageSet, Part
from demur.datasets.labels import Labelled, Labels
from demur.datasets.record import Record
from demur.datasets.splits import split_for_training
from demur.errors import DataError
from demur.images import Preprocessing
from demur.importing.from_checkpoint import has_dropout, require_dropout
from demur.importing.request import ADDED_DROPOUT
from demur.networks import published_preprocessing
from demur.sampling.cuda import choose_device
from demur.schema import TaskName
from demur.tasks import TASKS
from demur.training.classifier import LOOKALIKES, SQUASH
from demur.training.objectives import OBJECTIVES
from demur.wording import counted, listed, stated

log = logging.getLogger(__name__)

USUAL_RATE, CONFIDENCE = 0.01, 0.95


@dataclass(frozen=True)
class Flags:
    """What was asked of the network. `preprocessing` holds the fields that flags set."""

    task: TaskName
    preprocessing: Mapping[str, Any]
    dropout: float | None
    credit: str | None
    seed: int
    freeze_backbone: bool
    trust_code: bool


class FreshStart:
    """From random or published weights. `adapting.AdaptedStart` has the same members."""

    labels = Labels()
    symmetries: tuple[str, ...] = ()
    spent = Record()

    def __init__(self, architecture: Architecture, flags: Flags, *, pretrained: bool, rules: Collection[str]) -> None:
        self._architecture, self._flags, self._pretrained, self._rules = architecture, flags, pretrained, rules
        published = published_preprocessing(architecture.name) | ({} if SQUASH in rules else {"squash": False})
        self._preprocessing = Preprocessing.overriding(published, flags.preprocessing)

    def network(self, data: Labelled) -> tuple[Manifest, nn.Module]:
        """A network with dropout, and the manifest that describes it."""
        architecture, flags = self._architecture, self._flags
        manifest = manifest_for(flags.task, data, architecture, preprocessing=self._preprocessing, credit=flags.credit)
        if architecture.dropout is None and not has_dropout(
            manifest, manifest.new_network(trust_code=flags.trust_code)
        ):
            log.info(
                "%s has no dropout of its own. Training with %g before the classifier.",
                architecture.name,
                ADDED_DROPOUT,
            )
            manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
        torch.manual_seed(flags.seed)
        network = manifest.new_network(pretrained=self._pretrained, trust_code=flags.trust_code)
        require_dropout(manifest, network)
        return manifest, network

    def split(self, images: ImageSet, shares: Sequence[float] | None) -> dict[Part, Indices]:
        units = None if LOOKALIKES in self._rules else images.exact_units
        parts, _ = split_for_training(images, self._flags.seed, shares, units)
        return parts

    def usual_recipe(self, parts: Mapping[Part, Indices], batch_size: int | None) -> dict[str, Any]:
        """The `Recipe` fields for flags that were left out."""
        is_fine_tuning = self._pretrained and not self._flags.freeze_backbone
        return OBJECTIVES[self._flags.task].usual_recipe | {"learning_rate": 5e-4 if is_fine_tuning else 3e-3}


def manifest_for(task: TaskName, data: Labelled, architecture: Architecture, **fields: Any) -> Manifest:
    """Of a network that is to be trained. One outline takes a single output, which halves the cost of its samples."""
    single_output = TASKS[task].draws_pixels and len(data.labels) == 2
    return Manifest(
        task=task,
        architecture=architecture.model_copy(update={"single_output": single_output}),
        labels=data.labels,
        mask_values=data.mask_values,
        activation="sigmoid" if single_output else TASKS[task].usual_activation,
        **fields,
    )


def require_examples(manifest: Manifest, images: ImageSet, train: Indices, known: Collection[str]) -> None:
    """A rare finding must not block the others. It will always abstain."""
    shown = OBJECTIVES[manifest.task](manifest, images).labels_among(train)
    untrained = sorted(set(manifest.labels) - {*shown, *known})
    if untrained and manifest.as_task().findings and shown:
        log.warning("The train part has no image with %s, so the model cannot learn that.", listed(untrained))
    elif untrained:
        raise DataError(f"The train part has no readable image of {untrained}.")


@contextmanager
def repeatably_on(name: str) -> Iterator[None]:
    """On a GPU, torch takes repeatable kernels, and warns of any step that has none."""
    device = choose_device(name)
    if name != "auto":
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
    before = torch.are_deterministic_algorithms_enabled()
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.use_deterministic_algorithms(before)


def outlook(images: ImageSet, certifying: Indices, findings: int = 0) -> str:
    """The lowest error rate that so many certifying images could prove, in words."""
    confidence = shared_confidence(CONFIDENCE, among=max(1, findings))
    units, has_groups = len(np.unique(images.units[certifying])), images.has_groups(certifying)
    noun = "patient" if has_groups else "distinct image"
    if not units:
        noun = "patient" if images.has_groups(np.arange(len(images))) else "image"
        return f"None is kept to certify with. {new_units_needed(USUAL_RATE, confidence, noun)} {MEANWHILE}"
    every_image = has_groups and are_large_groups(len(certifying), units)
    best = best_rate(units, confidence, every_image=every_image)
    reach = f"at best an error rate of {stated(best)}" if best else "nothing"
    sentence = f"With {counted(units, noun)}, the calibration part can certify {reach}, even if the model never errs."
    if best and best <= USUAL_RATE:
        return sentence
    least = least_units(USUAL_RATE, confidence, every_image=every_image)
    return (
        f"{sentence} {stated(USUAL_RATE)} takes at least {counted(least, noun)}, which is {least - units:,} more. "
        f"Give it more with --split, or calibrate later on other data. {MEANWHILE}"
    )
