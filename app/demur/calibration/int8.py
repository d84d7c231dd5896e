"""Quantise a model before it is calibrated, and show what that bought."""

import statistics
import time
from dataclasses import dataclass

from demur.arrays import Indices
from demur.bundle import Bundle
from demur.bundle.engines import compiled, has_current_graph
from demur.calibration.request import Request
from demur.datasets import ImageSet
from demur.errors import ModelError
from demur.images import Pixels
from demur.predictor import Predictor

RANGE_IMAGES, RANGE_BATCH = 256, 4
TIMED_TURNS, RUNS_PER_TURN = 7, 5
CLEARLY_FEWER = 0.02


@dataclass(frozen=True)
class Showing:
    """How one precision did on the certifying images."""

    milliseconds: float
    accuracy: float
    answered: float | None  # None where no threshold could be certified


def quantised(bundle: Bundle, images: ImageSet, tuning: Indices, request: Request) -> Bundle:
    """The ranges come from tuning images, so the certifying ones still test a model that never saw them."""
    from demur.compiling.quantise import quantise_trunk  # not at the top: importing onnx is slow

    if bundle.manifest.members:
        raise ModelError("An ensemble cannot be quantised. Use --precision float32.")
    if not has_current_graph(bundle):
        bundle = compiled(bundle, trust_code=request.trust_code)
    if "graph" not in bundle.files:
        raise ModelError("Only a network that compiles can be quantised. Use --precision float32.")
    starts = range(0, min(len(tuning), RANGE_IMAGES), RANGE_BATCH)
    pixels = (images.pixels(tuning[start : start + RANGE_BATCH]) for start in starts)
    graph = quantise_trunk(bundle.files["graph"], map(bundle.manifest.preprocessing.normalise, pixels))
    return bundle.with_file("int8", graph)


def milliseconds(predictors: list[Predictor], image: Pixels) -> list[float]:
    """The median time that each takes for one image. They take turns, so that a busy spell hits all alike."""
    seconds: list[list[float]] = [[] for _ in predictors]
    for _ in range(TIMED_TURNS):
        for predictor, times in zip(predictors, seconds, strict=True):
            for _ in range(RUNS_PER_TURN):
                began = time.perf_counter()
                predictor.assess(image)
                times.append(time.perf_counter() - began)
    return [1000 * statistics.median(times) for times in seconds]


def drawbacks(lower: Showing, float32: Showing, precision: str = "int8") -> list[str]:
    found = []
    if lower.milliseconds > float32.milliseconds:
        found.append(f"{precision} is slower than float32 on this machine.")
    if (float32.answered or 0) - (lower.answered or 0) > CLEARLY_FEWER:
        found.append(f"{precision} answers clearly fewer images than float32.")
    return found
