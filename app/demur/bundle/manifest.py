"""`model.json`. Stored folders must open in every later release: add fields with defaults, change none."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, model_validator
from torch import nn

from demur.images import Preprocessing
from demur.networks import build_network
from demur.sampling.cuda import Precision
from demur.sampling.moments import Activation
from demur.schema import Guarantee, Reason
from demur.triage.policy import Policy
from demur.values import Value

FORMAT: Literal[1] = 1

FileKind = Literal["weights", "familiarity", "splits"]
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
        fields = self.model_dump(
            mode="json", exclude={"certificate": True, "credit": True, "files": {"splits"}}, exclude_defaults=True
        )
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def valid_certificate(self) -> Certificate | None:
        return self.certificate if self.certificate and self.certificate.version == self.version else None

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.channels, self.preprocessing.size, self.preprocessing.size

    @property
    def outputs(self) -> int:
        return 1 if self.architecture.single_output else len(self.labels)

    def replace(self, **changes: Any) -> "Manifest":
        """A validated copy."""
        return Manifest.model_validate(dict(self) | changes)

    def new_network(self, *, pretrained: bool = False, trust_code: bool = False) -> nn.Module:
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
