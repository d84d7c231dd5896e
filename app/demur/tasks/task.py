"""What every task must say: what a network's outputs mean, how unsure they are, and when they count as wrong."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from demur.arrays import Array, Indices
from demur.errors import CertificationError, ModelError, RefusedError
from demur.images import Preprocessing
from demur.images.geometry import Geometry
from demur.runtime.moments import Activation, Moments
from demur.runtime.outlines import Outline
from demur.runtime.sampler import Draws
from demur.schema import SCORES, Guarantee, Prediction, Score, TaskName, Uncertainty
from demur.schema.review import NewVerdict
from demur.spelling import bare_label
from demur.tasks.questions import UNKNOWN, Question, Truth
from demur.triage.assessment import Assessment
from demur.triage.measures import Measures
from demur.triage.policy import Policy
from demur.triage.views import View
from demur.wording import listed, promised_of_cases

if TYPE_CHECKING:  # serving does without the readers of data sets
    from demur.datasets import LabelledImage

Sample = Callable[..., Draws[Array]]  # takes inputs, and perhaps a span of the samples
Fields = dict[str, Any]


class Sampled(NamedTuple):
    moments: Moments
    features: Array
    outlines: tuple[Outline, ...] = ()


class Wanted(NamedTuple):
    """How one image's answer is to be given."""

    top_k: int
    draws: bool
    geometry: Geometry


@dataclass(frozen=True)
class Task(ABC):
    """The review database knows only a model's labels. The other fields matter only where its network runs."""

    labels: tuple[str, ...]
    activation: Activation = "softmax"
    single_output: bool = False

    name: ClassVar[TaskName]
    scores: ClassVar[tuple[Score, ...]] = SCORES
    usual_scores: ClassVar[tuple[Score, ...]] = SCORES  # from which `--score auto` picks
    usual_activation: ClassVar[Activation] = "softmax"
    operating_points: ClassVar[tuple[float, ...]] = ()  # from which each question gets its own
    least_positives: ClassVar[int] = 0  # independent ones, and as many negatives, that a question needs to be certified
    brief_columns: ClassVar[int] = 3  # how many of its `column_names` a terminal shows
    draws_pixels: ClassVar[bool] = False  # its network gives a map
    judges_the_answer: ClassVar[bool] = False  # a reader does, so a verdict is on one version and is no label
    is_one_class: ClassVar[bool] = False  # as a call on cases, a shadow and measuring on a GPU all need

    # What a network's outputs mean

    @property
    def outputs(self) -> int:
        """Of the network, for an image or for each pixel."""
        return 1 if self.single_output else len(self.labels)

    @property
    def findings(self) -> tuple[str, ...]:
        """The labels that are a question each. With none, the task has one question."""
        return ()

    @classmethod
    def complete_labels(cls, names: Sequence[str]) -> tuple[str, ...]:
        """A model's labels, from those that a user gives."""
        return tuple(names)

    def require_like(self, own_name: str, other: "Task", other_name: str) -> None:
        """Two models can be compared only if they answer the same kind of question."""
        if other.name != self.name:
            raise ModelError(f"{other_name} does the task {other.name}, and {own_name} the task {self.name}.")
        if set(map(bare_label, self.labels)).isdisjoint(map(bare_label, other.labels)):
            raise ModelError(f"{other_name} has none of the classes of {own_name}, so it does another task.")
        if not self.is_one_class and list(map(bare_label, self.labels)) != list(map(bare_label, other.labels)):
            raise ModelError(f"{other_name} must have the labels of {own_name}, in their order: {listed(self.labels)}.")

    @abstractmethod
    def check(self, preprocessing: Preprocessing) -> None:
        """Raise a ValueError unless such a model makes sense."""

    @abstractmethod
    def sample(self, sampler: Sample, inputs: Array, views: Collection[View], samples: int) -> Sampled: ...

    # How unsure they are

    @abstractmethod
    def assess(self, found: Measures, policy: Policy) -> Assessment: ...

    @abstractmethod
    def describe(self, found: Assessment, row: int, policy: Policy, wanted: Wanted) -> Fields:
        """The fields of a `Prediction` that are this task's own, with its `uncertainty` and its `draws`."""

    def require_score(self, score: Score) -> None:
        if score not in self.scores:
            raise CertificationError(f"The task {self.name} has only the scores {listed(self.scores)}.")

    def with_thresholds(self, policy: Policy, thresholds: Sequence[float | str]) -> Policy:
        """For each question its threshold, or why it has none."""
        [threshold] = thresholds
        return policy.model_copy(update={"threshold": threshold})

    def at_operating_points(self, found: Assessment, points: Sequence[float]) -> Assessment:
        """What it would have said with these, and with what scores."""
        return found

    # When they count as wrong

    @abstractmethod
    def truth(self, images: Sequence["LabelledImage"], found: Assessment, min_dice: float | None) -> Truth: ...

    @abstractmethod
    def questions(self, guarantee: Guarantee) -> list[Question]:
        """Those that the guarantee covers."""

    @abstractmethod
    def completed(self, asked: Guarantee) -> Guarantee:
        """What was asked for, with this task's defaults. It raises for a promise that this task cannot make."""

    def promised(self, guarantee: Guarantee) -> list[str]:
        """In as few words as will do."""
        of_images = [promise for question in self.questions(guarantee) for promise in question.promises]
        return of_images + promised_of_cases(guarantee)

    def assumed_mix(self, guarantee: Guarantee, images: Sequence["LabelledImage"], units: Indices) -> dict[str, float]:
        """The `mix` of a guarantee that these images certify."""
        return {}

    def caveats(self, guarantee: Guarantee) -> Iterator[str]:
        return iter(())

    # What people read. The database holds a model's opinion of an image, and each reading, as one text.

    @property
    def choices(self) -> tuple[str, ...]:
        """What a reader is offered, and what a case counts."""
        return self.labels

    @property
    def answers(self) -> tuple[str, ...]:
        """To any one question, in the order of their numbers."""
        return self.choices

    def audited(self, question: Question) -> list[str]:
        """Its promises, as far as readers can test them."""
        return question.promises

    @abstractmethod
    def opinion(self, prediction: Prediction) -> str: ...

    def reading(self, verdict: NewVerdict, model: str) -> str | None:
        """None is "cannot tell"."""
        offered = f"Use one of {list(self.choices[:50])}, or null."
        if verdict.findings is not None:
            raise RefusedError(f"{model} has no findings. Give a label. {offered}")
        if verdict.label is not None and verdict.label not in self.choices:
            raise RefusedError(f"{model} has no label {verdict.label[:100]!r}. {offered}")
        return verdict.label

    def as_verdict(self, text: str | None) -> Fields:
        """The fields of a verdict that `reading` would turn into that text."""
        return {"label": text}

    def split(self, text: str | None) -> list[str | None]:
        """The answer to each question, where the text gives one."""
        return [text]

    def join(self, answers: Sequence[str | None]) -> str | None:
        return answers[0]

    def chosen(self, text: str) -> list[str]:
        """Those of the `choices` that the text affirms."""
        return [text]

    def left_open(self, text: str) -> list[str]:
        """Those that it neither affirms nor denies."""
        return []

    def numbers_in_words(self, numbers: Indices) -> str:
        """From the number of the answer to each question, as an assessment or a `Truth` has them for one image."""
        answers = [None if number == UNKNOWN else self.answers[number] for number in numbers.tolist()]
        text = self.join(answers)
        return "" if text is None else self.in_words(text)

    def in_words(self, text: str) -> str:
        return text

    def contradicts(self, reading: str | None, opinion: str) -> bool:
        """Whether it fails to bear out some answer that the opinion gives."""
        pairs = zip(self.split(opinion), self.split(reading), strict=True)
        return any(said is not None and said != read for said, read in pairs)

    # What is left when an answer must be brief

    @abstractmethod
    def columns(self, prediction: Prediction) -> Fields:
        """The answer as cells of a table, under `column_names`."""

    @property
    @abstractmethod
    def column_names(self) -> list[str]: ...


def uncertainty_of(found: Assessment, row: int, question: int, score: Score, threshold: float) -> Uncertainty:
    values = {name: scores[row, question] for name, scores in found.question_scores.items()}
    return Uncertainty(
        score=score,
        value=values[score],
        threshold=threshold,
        entropy=values.get("entropy"),
        mutual_information=values.get("mutual_information"),
    )


def refuse_promises(task: Task, asked: Guarantee, *names: str) -> None:
    """`names` are the guarantee's fields that mean nothing for the task."""
    if flags := [f"--{name.replace('_', '-')}" for name in names if getattr(asked, name) not in (None, {})]:
        raise CertificationError(f"A model of the task {task.name} takes no {listed(flags)}.")
