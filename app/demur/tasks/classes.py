"""The task `class`: one of several labels for each image. It is wrong if it is another than the image's own."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from demur.arrays import Array, Indices
from demur.errors import CertificationError
from demur.images import Preprocessing
from demur.runtime.moments import Moments, class_moments, class_scores
from demur.schema import ClassProbability, Guarantee, Prediction
from demur.tasks.questions import Question, Truth, class_mix
from demur.tasks.task import Fields, Sample, Sampled, Task, Wanted, refuse_promises, uncertainty_of
from demur.triage.assessment import Assessment, Scores
from demur.triage.measures import Measures
from demur.triage.policy import Policy
from demur.triage.views import View, sample_views
from demur.wording import listed, promised

if TYPE_CHECKING:
    from demur.datasets import LabelledImage

ROUNDING = 1e-6


class ClassTask(Task):
    name = "class"
    is_one_class = True

    def check(self, preprocessing: Preprocessing) -> None:
        if len(self.labels) < 2:
            raise ValueError("a classifier needs at least 2 labels")

    def moments(self, outputs: Array) -> Moments:
        scores = class_scores(np, outputs, len(self.labels), self.activation, single_output=self.single_output)
        return class_moments(scores, self.activation)

    def sample(self, sampler: Sample, inputs: Array, views: Collection[View], samples: int) -> Sampled:
        outputs, features = sample_views(sampler, inputs, views, samples)
        return Sampled(self.moments(outputs), features)

    def assess(self, found: Measures, policy: Policy) -> Assessment:
        likeliest = found.mean.argmax(1)
        top = np.arange(len(likeliest)), likeliest
        scores: Scores = {
            "variance": found.variance[top][:, None],
            "entropy": found.entropy[:, None],
            "mutual_information": found.mutual_information[:, None],
            "least_confidence": 1 - found.mean[top][:, None],
        }
        # Scores that are all zero are no probabilities, and only their entropy shows that.
        found = found._replace(are_probabilities=found.are_probabilities & np.isfinite(found.entropy))
        return Assessment.of(found, policy, likeliest=likeliest, said=likeliest[:, None], scores=scores)

    def describe(self, found: Assessment, row: int, policy: Policy, wanted: Wanted) -> Fields:
        order = np.argsort(-found.mean[row], kind="stable")[: wanted.top_k]
        moments = zip(order.tolist(), found.mean[row, order].tolist(), found.variance[row, order].tolist(), strict=True)
        classes = [
            ClassProbability(label=self.labels[number], probability=mean, variance=variance)
            for number, mean, variance in moments
        ]
        return {
            "label": classes[0].label,
            "probability": classes[0].probability,
            "variance": classes[0].variance,
            "classes": classes,
            "uncertainty": uncertainty_of(found, row, 0, policy.score, policy.threshold),
            "draws": found.draws[row][:, order].tolist() if wanted.draws else None,
        }

    def truth(self, images: Sequence["LabelledImage"], found: Assessment, min_dice: float | None) -> Truth:
        return Truth.of(self._numbers(images)[:, None])

    def questions(self, guarantee: Guarantee) -> list[Question]:
        return [Question(0, self.labels, guarantee, promised(guarantee))]

    def completed(self, asked: Guarantee) -> Guarantee:
        refuse_promises(self, asked, "min_dice")
        total, names_all = sum(asked.prevalence.values()), len(asked.prevalence) == len(self.labels)
        if total > 1 + ROUNDING or (names_all and total < 1 - ROUNDING):
            raise CertificationError(f"The shares of --prevalence add up to {total:g}, not 1.")
        return asked

    def assumed_mix(self, guarantee: Guarantee, images: Sequence["LabelledImage"], units: Indices) -> dict[str, float]:
        """The stated shares. The other labels divide what is left as the certifying images do."""
        labels, stated = self.labels, guarantee.prevalence
        seen = class_mix(self._numbers(images), units, len(labels))
        left_over = 1 - sum(stated.values())
        is_unstated = np.array([label not in stated for label in labels])
        shares_the_rest = is_unstated & (left_over > ROUNDING)

        expected = [label for number, label in enumerate(labels) if shares_the_rest[number] or stated.get(label)]
        present = {label for label, share in zip(labels, seen, strict=True) if share}
        if absent := [label for label in expected if label not in present]:
            raise CertificationError(
                f"No certifying image is of {listed(absent)}, so nothing can be promised where those occur. "
                f"Add some or, if they never occur, say so: --prevalence {absent[0]}=0."
            )
        others = np.where(shares_the_rest, seen, 0) * left_over / (seen[shares_the_rest].sum() or 1)
        return {label: stated.get(label, float(f"{share:.4g}")) for label, share in zip(labels, others, strict=True)}

    def opinion(self, prediction: Prediction) -> str:
        assert prediction.label is not None
        return prediction.label

    @property
    def column_names(self) -> list[str]:
        return ["label", "probability", "variance"]

    def columns(self, prediction: Prediction) -> Fields:
        return {name: getattr(prediction, name) for name in self.column_names}

    def _numbers(self, images: Sequence["LabelledImage"]) -> Indices:
        """A class that this model lacks gets a number that it can never say."""
        number = {label: place for place, label in enumerate(self.labels)}
        return np.array([number.get(image.label, len(number)) for image in images], np.intp)
