"""Run a model over labelled images, by the code that serves."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from demur.arrays import Array, Indices
from demur.certify.promises import Outcomes
from demur.datasets import ImageSet
from demur.errors import DataError, ImageError, InferenceError
from demur.predictor import BATCH_SIZE, Predictor
from demur.progress import track
from demur.schema import Guarantee, Score
from demur.triage.assessment import Assessment
from demur.watch.signs import colour_signs, signs_of

MAX_PROBABILITIES = 100_000_000  # images times classes, at up to 48 bytes each


def in_batches(indices: Indices, predictor: Predictor) -> list[Indices]:
    size = min(BATCH_SIZE, predictor.batch_size_limit)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def assess_in_batches(
    predictor: Predictor, images: ImageSet, indices: Indices, description: str
) -> Iterator[tuple[Indices, Assessment]]:
    if len(indices) > (most := MAX_PROBABILITIES // len(predictor.manifest.labels)):
        raise DataError(f"With this many classes, {len(indices):,} images take too much memory. Give at most {most:,}.")
    for batch in track(in_batches(indices, predictor), description):
        assessment = predictor.assess(images.pixels(batch))
        if not assessment.sound.all():
            name = images.entries[batch[assessment.sound.argmin()]].name
            raise InferenceError(f"The network returns NaN for {name!r}.")
        yield batch, assessment


def assess_all(predictor: Predictor, images: ImageSet, indices: Indices, description: str) -> Assessment:
    return Assessment.join(part for _, part in assess_in_batches(predictor, images, indices, description))


def signs_for(images: ImageSet, indices: Indices, found: Assessment, score: Score) -> Array:
    colours = np.concatenate([colour_signs(images.pixels([index])) for index in indices])
    return signs_of(colours, found, score)


def outcomes_of(found: Assessment, score: Score, truth: Indices, units: Indices) -> Outcomes:
    return Outcomes(found.scores[score], ~found.unfamiliar, found.mean.argmax(1), truth, units)


def with_gaps(outcomes: Outcomes, predictor: Predictor, images: ImageSet, guarantee: Guarantee) -> Outcomes:
    """Add the images of the random sample that got no label, each as wrong. They may be just the model's mistakes.

    One whose file is missing counts as a sure answer.
    """
    labels, count = predictor.manifest.labels, images.sample_gaps
    scores, familiar, predicted = np.zeros(count), np.ones(count, bool), np.zeros(count, np.intp)
    for place, file in enumerate(images.entries[0].unlabelled[:count]):
        with suppress(ImageError):
            found = predictor.assess([images.read(file, images.preprocessing)])
            scores[place] = found.scores[predictor.manifest.policy.score][0]
            familiar[place], predicted[place] = not found.unfamiliar[0], found.mean[0].argmax()

    # The worst true label is one whose misses are promised to be rare, and else one that counts most.
    by_harm = sorted(labels, key=lambda label: (guarantee.max_miss.get(label, 1), -guarantee.mix.get(label, 0)))
    worst, next_worst = (labels.index(label) for label in by_harm[:2])
    truth = np.where(predicted == worst, next_worst, worst)
    gaps = Outcomes(scores, familiar, predicted, truth, units=outcomes.units.max() + 1 + np.arange(count))
    return outcomes + gaps.among(familiar)
