"""`model.json`. Stored folders must open in every later release: add fields with defaults, change none."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, model_validator

from demur.arrays import Array
from demur.bundle.certificate import Certificate, Provenance
from demur.bundle.files import FileKind
from demur.errors import ModelError
from demur.images import Preprocessing
from demur.runtime.moments import Activation, Moments
from demur.runtime.options import Precision
from demur.schema import ModelInfo, TaskName
from demur.tasks import TASKS, ClassTask, Task
from demur.triage.policy import Policy
from demur.triage.views import View, view_count
from demur.values import Value, digest

if TYPE_CHECKING:
    from torch import nn

FORMAT: Literal[1] = 1

# These change no answer.
OUTSIDE_THE_VERSION: dict[str, Any] = {
    "certificate": True,
    "provenance": True,
    "history": True,
    "credit": True,
    "origin": True,
    "parent": True,
    "mask_values": True,
    "symmetries": True,
    "files": {"graph", "graphs", "reference", "splits"},
}
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


ONNX, ENSEMBLE = "onnx", "ensemble"  # architectures that are no one torch network


class Head(Value):
    """Layers that fine-tuning put in the place of a network's own."""

    replaces: str
    layers: tuple[tuple[str | int, ...], ...]


class Architecture(Value):
    name: str
    dropout: float | None = Field(None, gt=0, lt=1)  # before the classifier, if not the architecture's own
    options: dict[str, JsonValue] = {}
    single_output: bool = False  # one score for the second of two labels
    head: Head | None = None


class Parent(Value):
    """The model whose weights training began from."""

    name: str
    version: str


class Manifest(Value):
    format: Literal[1] = FORMAT
    task: TaskName = Field("class", exclude_if=lambda task: task == "class")
    architecture: Architecture
    labels: tuple[Annotated[str, StringConstraints(min_length=1)], ...] = Field(min_length=1)
    # The value by which the masks that trained it marked each label after the background, such as 255 or #ff0000.
    mask_values: tuple[str, ...] = Field((), exclude_if=lambda values: not values)
    preprocessing: Preprocessing
    activation: Activation = "softmax"
    samples: int = Field(50, ge=2, le=10_000)
    seed: int = Field(0, ge=0)
    precision: Precision = "float32"
    views: tuple[View, ...] = ()
    policy: Policy = Policy()
    certificate: Certificate | None = None
    seal: str | None = None  # the certificate's, so that a new certificate is a new version
    provenance: Provenance | None = None
    credit: str | None = None
    origin: str | None = None  # the hub's name and revision
    parent: Parent | None = Field(None, exclude_if=lambda parent: parent is None)
    symmetries: tuple[View, ...] = Field((), exclude_if=lambda views: not views)  # that it was trained to ignore
    files: dict[FileKind, Sha256] = {}
    history: tuple["Manifest", ...] = ()  # as it was under each of its other calibrations

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("each label may appear only once")
        if self.architecture.single_output and (len(self.labels) != 2 or self.activation == "softmax"):
            raise ValueError("a single output needs two labels, and the activation sigmoid or none")
        task = self.as_task()
        task.check(self.preprocessing)
        if self.policy.score not in task.scores:
            raise ValueError(f"the task {self.task} has only the scores {' and '.join(task.scores)}")
        if self.policy.findings and len(self.policy.findings) != len(task.findings):
            raise ValueError("the policy must have one rule for each finding")
        if self.samples < (least := view_count(self.views) * max(1, len(self.members))):
            sharers = "views of the members" if self.members else "views"
            raise ValueError(f"{least} {sharers} need at least as many samples")
        return self

    @property
    def version(self) -> str:
        """A hash of all that affects an answer. Defaults are left out, so a new field changes no old hash."""
        return digest(self.model_dump(mode="json", exclude=OUTSIDE_THE_VERSION, exclude_defaults=True))

    @property
    def network_identity(self) -> str:
        """A hash of all that a compiled graph is made from."""
        architecture = self.architecture.model_dump(mode="json", exclude_defaults=True)
        return digest([architecture, self.input_shape, self.outputs, self.files["weights"]])

    @property
    def valid_certificate(self) -> Certificate | None:
        """The certificate, unless the model or the guarantee has been edited since."""
        certificate = self.certificate
        if certificate is None or certificate.version != self.version:
            return None
        if self.seal is None:
            return certificate if certificate.counts_support_it() else None
        return certificate if certificate.seal == self.seal else None

    @property
    def min_dice(self) -> float | None:
        """Below which an outline is wrong, as it was calibrated: with a certificate or without."""
        if self.certificate:
            return self.certificate.guarantee.min_dice
        return self.provenance.min_dice if self.provenance else None

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.channels, self.preprocessing.size, self.preprocessing.size

    @property
    def members(self) -> list[Any]:
        """For an ensemble, the architecture and preprocessing of each."""
        members = self.architecture.options.get("members") if self.architecture.name == ENSEMBLE else None
        return members if isinstance(members, list) else []

    @property
    def outputs(self) -> int:
        return self.as_task().outputs

    def as_task(self) -> Task:
        return TASKS[self.task](self.labels, self.activation, self.architecture.single_output)

    def moments(self, outputs: Array) -> Moments:
        """What a classifier's outputs, [T, B, ...], say about each label."""
        return ClassTask(self.labels, self.activation, self.architecture.single_output).moments(outputs)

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
            task=self.task,
        )

    def replace(self, **changes: Any) -> "Manifest":
        """A validated copy."""
        return Manifest.model_validate(dict(self) | changes)

    def with_architecture(self, **changes: Any) -> "Manifest":
        return self.replace(architecture=dict(self.architecture) | changes)

    def new_network(self, *, pretrained: bool = False, trust_code: bool = False) -> "nn.Module":
        if self.architecture.name in (ONNX, ENSEMBLE):
            raise ModelError(
                f"An {self.architecture.name} model is no single torch network. It runs with the default engine."
            )
        from demur.networks import build_network

        head = self.architecture.head
        return build_network(
            self.architecture.name,
            classes=self.outputs,
            channels=self.preprocessing.channels,
            size=self.preprocessing.size,
            dropout=self.architecture.dropout,
            options=self.architecture.options,
            pretrained=pretrained,
            trust_code=trust_code,
            head=(head.replaces, head.layers) if head else None,
            by_channel=self.as_task().draws_pixels,
        )
