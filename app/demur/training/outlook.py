"""Before any training, what the split will be able to prove."""

import numpy as np

from demur.datasets import ImageSet
from demur.datasets.identity import Indices
from demur.triage.advice import best_rate, least_cases
from demur.triage.promises import LARGE_GROUP
from demur.wording import counted, stated

USUAL_RATE, CONFIDENCE = 0.01, 0.95


def outlook(images: ImageSet, certifying: Indices) -> str:
    units, has_groups = len(np.unique(images.units[certifying])), images.has_groups(certifying)
    noun = "patient" if has_groups else "distinct image"
    every_image = has_groups and len(certifying) >= LARGE_GROUP * units
    best = best_rate(units, CONFIDENCE, every_image=every_image)
    reach = f"at best an error rate of {stated(best)}" if best else "nothing"
    sentence = f"With {counted(units, noun)}, the calibration part can certify {reach}, even if the model never errs."
    if best and best <= USUAL_RATE:
        return sentence
    least = least_cases(USUAL_RATE, CONFIDENCE, every_image=every_image)
    return (
        f"{sentence} {stated(USUAL_RATE)} takes at least {counted(least, noun)}. "
        "Give it more with --split, or calibrate later on other data."
    )
