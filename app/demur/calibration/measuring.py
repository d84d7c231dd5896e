"""Run a model over labelled images, by the code that serves."""

from collections.abc import Iterator

import numpy as np

from demur.arrays import Array, Indices
from demur.certify.promises import Outcomes
from demur.datasets import ImageSet
from demur.errors import DataError, InferenceError
from demur.predictor import BATCH_SIZE, Predictor
from demur.progress import track
from demur.schema import Score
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
