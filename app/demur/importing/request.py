"""What a user tells `import`. Whatever is left out comes from the imported model itself."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import JsonValue
from scipy.special import logsumexp

from demur.arrays import Array
from demur.bundle import Architecture, Manifest
from demur.datasets.labels import in_class_order
from demur.errors import DataError, ModelError
from demur.images import Preprocessing
from demur.runtime.moments import Activation
from demur.runtime.options import SamplerOptions
from demur.schema import TaskName
from demur.spelling import BACKGROUND
from demur.tasks import TASKS
from demur.wording import listed

log = logging.getLogger(__name__)

ADDED_DROPOUT = 0.2
ADDS_UP = 0.01  # to 1, within this
PLACEHOLDER = re.compile(r"LABEL_\d+")  # what transformers calls a class that nobody named
MAY_OVERLAP = "its outlines may overlap, and it cannot be imported: a mask gives a pixel one label."
OF_THE_PICTURE = {"size", "channels", "crop", "interpolation", "mean", "std", "bgr"}


@dataclass(frozen=True, kw_only=True)
class Request:
    task: TaskName | None = None
    arch: str | None = None
    arch_options: dict[str, JsonValue] = field(default_factory=dict)
    dropout: float | None = None
    labels: tuple[str, ...] | None = None
    activation: Activation | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # the fields that flags set
    weights: str | None = None
    prefix: str | None = None
    trust_code: bool = False
    options: SamplerOptions = field(default_factory=SamplerOptions)

    @property
    def changes_the_preprocessing(self) -> bool:
        return not self.preprocessing.get("antialias", True) or not OF_THE_PICTURE.isdisjoint(self.preprocessing)

    def labels_stated_in(self, places: Sequence[object]) -> tuple[str, ...]:
        """The first real names that the model gives its classes. With --labels, it need not give them soundly."""
        real: list[tuple[str, ...]] = []
        placeholders: list[tuple[str, ...]] = []
        for place in filter(None, places):
            try:
                names = in_class_order(place, "The model's own list of labels")
            except DataError as error:
                if real or self.labels:
                    continue
                raise ModelError(f"{error} Pass --labels or --labels-file.") from None
            (placeholders if all(map(PLACEHOLDER.fullmatch, names)) else real).append(names)
        if placeholders:  # they count the classes, so a list of another length is left from an earlier head
            real = [names for names in real if len(names) == len(placeholders[0])]
        first, *others = real or placeholders or [()]
        if not self.labels and any(names != first and sorted(names) == sorted(first) for names in others):
            raise ModelError(f"The model lists {listed(first)} in two orders. Give the right one with --labels.")
        return first

    def manifest(
        self, architecture: Architecture, published: Mapping[str, Any], labels: Sequence[str] = (), **fields: Any
    ) -> Manifest:
        """`published` and `labels` are what the imported model says of itself."""
        if not (self.labels or labels):
            raise ModelError("This model does not name its classes. Pass --labels or --labels-file.")
        if self.labels and self.labels != tuple(labels) and sorted(self.labels) == sorted(labels):
            log.warning("The model names these classes in another order: %s. Yours is taken.", listed(labels))
        task = TASKS[self.task or "class"]
        names = task.complete_labels(self.labels or distinct(labels))
        if len(names) == 1 and task.is_one_class:
            raise ModelError("One label is too few. For a single output, name both classes, as in --labels no,yes.")
        if task.draws_pixels:  # whether it has a sigmoid shows only once its outputs are counted
            fields["activation"], published = "softmax", {**published, "crop": None}
        return Manifest(
            task=task.name,
            architecture=architecture,
            labels=names,
            preprocessing=Preprocessing.overriding(published, self.preprocessing),
            **{"activation": self.activation or task.usual_activation} | fields,
        )

    def with_outputs(self, manifest: Manifest, count: int, activation: Activation | None) -> Manifest:
        """For a network with so many outputs. Unless its `activation` is known, that is the usual one."""
        task = manifest.as_task()
        single_output = count == 1 and len(manifest.labels) == 2 and not task.findings
        if task.draws_pixels and count == len(manifest.labels) - 1 > 1:
            raise ModelError(
                f"The network has {count} outputs, and so many outlines are named. If its first output is the "
                f"background, name that one {BACKGROUND}. If each output has a sigmoid, {MAY_OVERLAP}"
            )
        if count != len(manifest.labels) and not single_output:
            with_background = " That counts the background, which must be the first." if task.draws_pixels else ""
            raise ModelError(
                f"The checkpoint has {count} classes, but its list of labels names {len(manifest.labels)}."
                f"{with_background} Give --labels with one label for each class, in the order used in training."
            )
        architecture = dict(manifest.architecture) | {"single_output": single_output}
        usual = "sigmoid" if single_output else task.usual_activation
        return manifest.replace(architecture=architecture, activation=activation or usual)


def require_outputs_of_the_task(manifest: Manifest, outputs: Array) -> None:
    """`outputs` are a batch's, before any activation of Demur's."""
    task = manifest.as_task()
    is_a_map = sum(size > 1 for size in outputs.shape[1:]) > 1
    if is_a_map != task.draws_pixels:
        kind = "a map of pixels. Pass --task mask." if is_a_map else "no map of pixels, so it draws no mask."
        raise ModelError(f"The network gives {outputs.shape[1:]} for an image: {kind}")
    adds_up = outputs.shape[1] > 1 and np.allclose(outputs.sum(1), 1, rtol=0, atol=ADDS_UP)
    logarithms_add_up = outputs.shape[1] > 1 and np.allclose(logsumexp(outputs, 1), 0, rtol=0, atol=ADDS_UP / 100)
    if task.findings and (adds_up if task.activation == "none" else logarithms_add_up):
        raise ModelError("The network ends in a softmax, so it picks one class. Findings need a sigmoid each.")
    if task.draws_pixels and task.activation == "none" and not (task.single_output or adds_up):
        raise ModelError(f"The network ends in a sigmoid for each output, so {MAY_OVERLAP}")


def warn_of_added_dropout(rate: float) -> None:
    log.warning(
        "The network has no active dropout, so one of %g was added before its classifier. Unless it was trained with "
        "that, its variance is a weaker signal than training with dropout gives. `demur evaluate` shows if it helps.",
        rate,
    )


def distinct(labels: Sequence[str]) -> tuple[str, ...]:
    """ImageNet has two cranes."""
    counts = Counter(labels)
    return tuple(label if counts[label] == 1 else f"{label} ({number})" for number, label in enumerate(labels))
