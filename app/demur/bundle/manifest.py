"""`model.json`. Stored folders must open in every later release: add fields with defaults, change none."""

import hashlib
import json
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, StringConstraints, model_validator

from demur.errors import ModelError
from demur.images import Preprocessing
from demur.runtime.masks import Array
from demur.runtime.moments import Activation, Moments, class_moments
from demur.runtime.options import Precision
from demur.schema import Guarantee, ModelInfo, Reason
from demur.triage.policy import Policy
from demur.values import Value

if TYPE_CHECKING:
    from torch import nn

FORMAT: Literal[1] = 1

FileKind = Literal["weights", "graph", "int8", "familiarity", "splits"]
OUTSIDE_THE_VERSION = {"graph", "splits"}  # they change no answer
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Architecture(Value):
    name: str
    dropout: float | None = Field(None, gt=0, lt=1)  # before the classifier, if not the architecture's own
    options: dict[str, JsonValue] = {}
    single_output: bool = False  # one score for the second of two labels


class Certificate(Value):
    guarantee: Guarantee
    version: str  # of the model that was tested; any other has no guarantee
    probe: tuple[float, ...]  # how it reacted to a fixed input, since `version` cannot see the network's code
    probe_outputs: tuple[float, ...] = ()  # the same by class, for several inputs
    cases: int
    answered: int
    errors: int
    abstained: dict[Reason, int]


class Manifest(Value):
    format: Literal[1] = FORMAT
    architecture: Architecture
    labels: tuple[Annotated[str, StringConstraints(min_length=1)], ...] = Field(min_length=2)
    preprocessing: Preprocessing
    activation: Activation = "softmax"
    samples: int = Field(50, ge=2, le=10_000)
    seed: int = Field(0, ge=0)
    precision: Precision = "float32"
    policy: Policy = Policy()
    certificate: Certificate | None = None
    credit: str | None = None
    files: dict[FileKind, Sha256] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("each label may appear only once")
        if self.architecture.single_output and (len(self.labels) != 2 or self.activation == "softmax"):
            raise ValueError("a single output needs two labels, and the activation sigmoid or none")
        return self

    @property
    def version(self) -> str:
        """A hash of all that affects an answer. Defaults are left out, so a new field changes no old hash."""
        left_out: dict[str, Any] = {"certificate": True, "credit": True, "files": OUTSIDE_THE_VERSION}
        return _digest(self.model_dump(mode="json", exclude=left_out, exclude_defaults=True))

    @property
    def network_identity(self) -> str:
        """A hash of all that a compiled graph is made from."""
        architecture = self.architecture.model_dump(mode="json", exclude_defaults=True)
        return _digest([architecture, self.input_shape, self.outputs, self.files["weights"]])

    @property
    def valid_certificate(self) -> Certificate | None:
        return self.certificate if self.certificate and self.certificate.version == self.version else None

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.channels, self.preprocessing.size, self.preprocessing.size

    @property
    def outputs(self) -> int:
        return 1 if self.architecture.single_output else len(self.labels)

    def moments(self, outputs: Array) -> Moments:
        """What the network's outputs, [T, B, ...], say about each label."""
        if outputs[0, 0].size != self.outputs:
            raise ModelError(f"The model has {self.outputs} labels but outputs of {outputs.shape[2:]}.")
        outputs = outputs.reshape(*outputs.shape[:2], self.outputs)
        if self.architecture.single_output:
            first = 1 - outputs if self.activation == "none" else -outputs
            outputs = np.concatenate([first, outputs], axis=-1)
        return class_moments(outputs, self.activation)

    def info(self, name: str, certificate: Certificate | None) -> ModelInfo:
        return ModelInfo(
            name=name,
            version=self.version,
            architecture=self.architecture.name,
            labels=list(self.labels),
            samples=self.samples,
            score=self.policy.score,
            threshold=self.policy.threshold,
            guarantee=certificate and certificate.guarantee,
            credit=self.credit,
        )

    def replace(self, **changes: Any) -> "Manifest":
        """A validated copy."""
        return Manifest.model_validate(dict(self) | changes)

    def new_network(self, *, pretrained: bool = False, trust_code: bool = False) -> "nn.Module":
        from demur.networks import build_network

        return build_network(
            self.architecture.name,
            classes=self.outputs,
            channels=self.preprocessing.channels,
            size=self.preprocessing.size,
            dropout=self.architecture.dropout,
            options=self.architecture.options,
            pretrained=pretrained,
            trust_code=trust_code,
        )


def _digest(fields: object) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]
