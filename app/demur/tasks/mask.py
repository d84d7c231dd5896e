"""The task `mask`: a label for each pixel. An outline is wrong if its Dice is too low, or if a reader rejects it.

So its one question is whether the outline will do, and the model always says that it will.
"""

from base64 import b64encode
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from demur.arrays import Array
from demur.errors import CertificationError
from demur.images import Preprocessing
from demur.images.masks import MAX_LABELS, LabelMap, draw_mask, mask_as_png, variance_as_png
from demur.runtime.moments import Moments, mean_and_variance
from demur.runtime.outlines import OutlineSums, as_maps
from demur.schema import Area, Guarantee, Mask, Prediction
from demur.spelling import BACKGROUND, is_background
from demur.tasks.questions import Question, Truth
from demur.tasks.task import Fields, Sample, Sampled, Task, Wanted, refuse_promises, uncertainty_of
from demur.triage.assessment import Assessment, Scores
from demur.triage.measures import Measures
from demur.triage.policy import Policy
from demur.triage.views import View, showings
from demur.wording import stated

if TYPE_CHECKING:
    from demur.datasets import LabelledImage

ACCEPT, REJECT = "accept", "reject"
USUAL_MIN_DICE = 0.9
# Samples are drawn in chunks of about so many outputs, and the trunk runs once for each.
CHUNK_OUTPUTS, SMALLEST_CHUNK = 2**23, 8


class MaskTask(Task):
    name = "mask"
    scores = ("variance", "least_confidence")
    usual_scores = ("variance",)
    draws_pixels = True
    judges_the_answer = True

    @classmethod
    def complete_labels(cls, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(names) if is_background(names[0]) else (BACKGROUND, *names)

    def check(self, preprocessing: Preprocessing) -> None:
        if not 2 <= len(self.labels) <= MAX_LABELS:
            raise ValueError(f"a mask needs from 2 to {MAX_LABELS} labels, the first for the background")
        if self.activation == "sigmoid" and not self.single_output:
            raise ValueError("outlines with a sigmoid each may overlap, but a mask gives a pixel one label")
        if preprocessing.crop is not None:
            raise ValueError("a mask covers the whole image, so its model can take no crop. Pass --crop none")

    def sample(self, sampler: Sample, inputs: Array, views: Collection[View], samples: int) -> Sampled:
        sums, features = zip(*(self._sample_one(sampler, image[None], views, samples) for image in inputs), strict=True)
        shares = np.stack([each.shares for each in sums], axis=1)
        unmeasured = np.full(len(inputs), np.nan)
        moments = Moments(shares, *mean_and_variance(shares), unmeasured, unmeasured)
        return Sampled(moments, np.concatenate(features), tuple(each.outline() for each in sums))

    def assess(self, found: Measures, policy: Policy) -> Assessment:
        scores: Scores = {
            # One less the agreement is the variance of the samples' votes, summed and divided by the outline's area.
            "variance": 1 - np.array([[outline.agreement] for outline in found.outlines], np.float64),
            "least_confidence": 1 - np.array([[outline.expected_dice] for outline in found.outlines], np.float64),
        }
        outlined = found.mean[:, 1:]
        largest = np.where(outlined.any(1), 1 + outlined.argmax(1), 0)
        return Assessment.of(found, policy, likeliest=largest, said=np.zeros((len(largest), 1), np.intp), scores=scores)

    def describe(self, found: Assessment, row: int, policy: Policy, wanted: Wanted) -> Fields:
        outline, (width, height, pixel_mm2) = found.outlines[row], wanted.geometry
        drawn = draw_mask(outline.mean, width, height)
        counts = {label: np.count_nonzero(drawn == number) for number, label in enumerate(self.labels) if number}
        mask = Mask(
            png=b64encode(mask_as_png(drawn, self.labels)).decode(),
            variance_png=b64encode(variance_as_png(outline.variance, width, height)).decode(),
            expected_dice=outline.expected_dice,
            areas={label: Area(pixels=count, mm2=pixel_mm2 and pixel_mm2 * count) for label, count in counts.items()},
        )
        return {
            "mask": mask,
            "uncertainty": uncertainty_of(found, row, 0, policy.score, policy.threshold),
            "draws": found.draws[row].tolist() if wanted.draws else None,
        }

    def truth(self, images: Sequence["LabelledImage"], found: Assessment, min_dice: float | None) -> Truth:
        """The Dice is that of the mask which would be sent, at the image's own size."""
        dices = []
        for image, outline in zip(images, found.outlines, strict=True):
            assert image.mask
            dices.append(dice(draw_mask(outline.mean, *image.mask.size), image.mask.read()))
        falls_short = np.array(dices) < (min_dice or USUAL_MIN_DICE)
        return Truth(falls_short.astype(np.intp)[:, None], np.array(dices))

    def questions(self, guarantee: Guarantee) -> list[Question]:
        words = f"at most {stated(guarantee.max_error)} of answered outlines have a Dice below {guarantee.min_dice:g}"
        return [Question(0, self.choices, guarantee, [words], has_a_mix=False)]

    def completed(self, asked: Guarantee) -> Guarantee:
        refuse_promises(
            self, asked, "max_miss", "max_false", "prevalence", "case_call", "max_missed_cases", "max_false_cases"
        )
        min_dice = USUAL_MIN_DICE if asked.min_dice is None else asked.min_dice
        if not 0 < min_dice < 1:
            raise CertificationError("--min-dice lies between 0 and 1, such as 0.9.")
        return asked.model_copy(update={"min_dice": min_dice})

    @property
    def choices(self) -> tuple[str, ...]:
        return ACCEPT, REJECT

    def audited(self, question: Question) -> list[str]:
        """A reader draws no outline of their own, so no Dice is measured."""
        return [f"at most {stated(question.guarantee.max_error)} of answered outlines are wrong, to a reader's eye"]

    def opinion(self, prediction: Prediction) -> str:
        return ACCEPT

    @property
    def column_names(self) -> list[str]:
        return ["expected_dice", *(f"{unit}_{label}" for label in self.labels[1:] for unit in ("pixels", "mm2"))]

    def columns(self, prediction: Prediction) -> Fields:
        assert prediction.mask
        areas = {f"{unit}_{label}": size for label, area in prediction.mask.areas.items() for unit, size in area}
        return {"expected_dice": prediction.mask.expected_dice, **areas}

    def _sample_one(
        self, sampler: Sample, image: Array, views: Collection[View], samples: int
    ) -> tuple[OutlineSums, Array]:
        sums, features = OutlineSums(self.activation), []
        chunk = max(SMALLEST_CHUNK, CHUNK_OUTPUTS // (self.outputs * image[0, 0].size))
        for showing in showings(views, samples):
            view = showing.of(image)
            for start in range(0, len(showing.span), chunk):
                draws = sampler(view, showing.span[start : start + chunk])
                maps = showing.undo(as_maps(draws.outputs[:, 0], self.outputs))
                sums.add(maps.reshape(len(maps), self.outputs, -1))
                features.append(draws.features)
        return sums, features[0]


def dice(drawn: LabelMap, truth: LabelMap) -> float:
    """The lowest of any label, so that a large outline cannot hide a small one. Two empty masks get 1."""
    lowest = 1.0
    for label in range(1, int(max(drawn.max(), truth.max())) + 1):
        ours, theirs = drawn == label, truth == label
        if sizes := np.count_nonzero(ours) + np.count_nonzero(theirs):
            lowest = min(lowest, 2 * np.count_nonzero(ours & theirs) / sizes)
    return lowest
