"""Where a model breaks: its answers under each standard change to the same images."""

from dataclasses import dataclass

import numpy as np

from demur.datasets import ImageSet
from demur.datasets.dividing import in_hash_order
from demur.datasets.identity import Indices
from demur.images.changes import changed_versions
from demur.predictor import Predictor
from demur.progress import track
from demur.reports.statistics import Rate

UNCHANGED = "None"


@dataclass(frozen=True)
class UnderChange:
    coverage: Rate
    error: Rate


def under_changes(predictor: Predictor, images: ImageSet, indices: Indices, most: int) -> dict[str, UnderChange]:
    chosen, plain = in_hash_order(images, indices)[:most], images.preprocessing
    truth = images.class_numbers(predictor.manifest.labels)[chosen]
    ways = {UNCHANGED: plain} | changed_versions(plain)

    table = {}
    for name, preprocessing in track(ways.items(), "Changing the images"):
        answered, wrong = np.zeros((2, len(chosen)), bool)
        for row, index in enumerate(chosen):
            found = predictor.assess([images.read(images.cases[index].source, preprocessing)])
            answered[row], wrong[row] = found.answered[0], found.mean[0].argmax() != truth[row]
        table[name] = UnderChange(Rate.of(answered), Rate.of(wrong[answered]))
    return table
