"""What a user tells `import`. Whatever is left out comes from the imported model itself."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from demur.bundle import Architecture, Manifest
from demur.errors import ModelError
from demur.images import Preprocessing
from demur.runtime.moments import Activation

log = logging.getLogger(__name__)

ADDED_DROPOUT = 0.2


@dataclass(frozen=True, kw_only=True)
class Request:
    arch: str | None = None
    arch_options: dict[str, JsonValue] = field(default_factory=dict)
    dropout: float | None = None
    labels: tuple[str, ...] | None = None
    activation: Activation | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # the fields that flags set
    weights: str | None = None
    prefix: str | None = None
    trust_code: bool = False

    def manifest(
        self, architecture: Architecture, published: Mapping[str, Any], labels: Sequence[str] = (), **fields: Any
    ) -> Manifest:
        """`published` and `labels` are what the imported model says of itself."""
        if not (self.labels or labels):
            raise ModelError("This model does not name its classes. Pass --labels or --labels-file.")
        if self.activation:
            fields.setdefault("activation", self.activation)
        return Manifest(
            architecture=architecture,
            labels=self.labels or _distinct(labels),
            preprocessing=Preprocessing.overriding(published, self.preprocessing),
            **fields,
        )


def require_label_count(manifest: Manifest, classes: int) -> None:
    if classes != manifest.outputs:
        raise ModelError(
            f"The checkpoint has {classes} classes, but --labels names {manifest.outputs}. "
            "Give one label for each class, in the order used in training."
        )


def warn_of_added_dropout(rate: float) -> None:
    log.warning(
        "The network has no active dropout, so one of %g was added before its classifier. Unless it was trained with "
        "that, its variance is a weaker signal than training with dropout gives. `demur evaluate` shows if it helps.",
        rate,
    )


def _distinct(labels: Sequence[str]) -> tuple[str, ...]:
    """ImageNet has two cranes."""
    counts = Counter(labels)
    return tuple(label if counts[label] == 1 else f"{label} ({number})" for number, label in enumerate(labels))
