"""Before `demur train` takes a step: its network, its device, and what its split will be able to prove."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from demur.arrays import Indices
from demur.bundle import Bundle, Manifest
from demur.certify.advice import MEANWHILE, best_rate, least_units, new_units_needed
from demur.certify.promises import LARGE_GROUP
from demur.datasets import ImageSet, LabelledImage, read_labelled_images
from demur.datasets.columns import TableOptions
from demur.datasets.layouts import among_labels, labels_of
from demur.errors import DataError
from demur.images import Preprocessing
from demur.importing.from_checkpoint import has_dropout, require_dropout
from demur.importing.request import ADDED_DROPOUT
from demur.networks import published_preprocessing
from demur.sampling.cuda import choose_device
from demur.wording import counted, stated

log = logging.getLogger(__name__)

USUAL_RATE, CONFIDENCE = 0.01, 0.95


def images_and_classes(
    data: Path, table: TableOptions, names: tuple[str, ...] | None, parent: Bundle | None
) -> tuple[list[LabelledImage], tuple[str, ...]]:
    """Unless `names` says otherwise, the classes that a parent has keep their spelling and their order."""
    images = read_labelled_images(data, names, table)
    if names is None:
        known = parent.manifest.labels if parent else ()
        images = among_labels(images, known)
        found = labels_of(images)
        names = (*(label for label in known if label in found), *(label for label in found if label not in known))
    if len(names) < 2:
        raise DataError(f"{data} holds only the class {names[0]!r}. Training needs at least two.")
    return images, names


def preprocessing_for(architecture: str, chosen: Mapping[str, Any], *, may_squash: bool) -> Preprocessing:
    published = published_preprocessing(architecture)
    return Preprocessing.overriding(published if may_squash else published | {"squash": False}, chosen)


def untrained_network(
    manifest: Manifest, *, seed: int, pretrained: bool, trust_code: bool
) -> tuple[Manifest, nn.Module]:
    """A network with dropout, and the manifest that describes it."""
    architecture = manifest.architecture
    if architecture.dropout is None and not has_dropout(manifest, manifest.new_network(trust_code=trust_code)):
        log.info(
            "%s has no dropout of its own. Training with %g before the classifier.", architecture.name, ADDED_DROPOUT
        )
        manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
    torch.manual_seed(seed)
    network = manifest.new_network(pretrained=pretrained, trust_code=trust_code)
    require_dropout(manifest, network)
    return manifest, network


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


def outlook(images: ImageSet, certifying: Indices) -> str:
    """The lowest error rate that so many certifying images could prove, in words."""
    units, has_groups = len(np.unique(images.units[certifying])), images.has_groups(certifying)
    noun = "patient" if has_groups else "distinct image"
    if not units:
        noun = "patient" if images.has_groups(np.arange(len(images))) else "image"
        return f"None is kept to certify with. {new_units_needed(USUAL_RATE, CONFIDENCE, noun)} {MEANWHILE}"
    every_image = has_groups and len(certifying) >= LARGE_GROUP * units
    best = best_rate(units, CONFIDENCE, every_image=every_image)
    reach = f"at best an error rate of {stated(best)}" if best else "nothing"
    sentence = f"With {counted(units, noun)}, the calibration part can certify {reach}, even if the model never errs."
    if best and best <= USUAL_RATE:
        return sentence
    least = least_units(USUAL_RATE, CONFIDENCE, every_image=every_image)
    return (
        f"{sentence} {stated(USUAL_RATE)} takes at least {counted(least, noun)}, which is {least - units:,} more. "
        f"Give it more with --split, or calibrate later on other data. {MEANWHILE}"
    )
