"""What a worker does with a batch: decode the small files, run the model once, and describe each row.

What goes in and what comes out is plain data, so this runs as well in another process as in a thread.
"""

import time
from dataclasses import dataclass, field

from demur.arrays import Array
from demur.images.decoding import Job
from demur.images.geometry import Decoded
from demur.images.reading import read_if_small
from demur.predictor import Predictor
from demur.runtime.masks import fixed_noise
from demur.runtime.sampler import is_out_of_memory
from demur.schema import Prediction
from demur.watch.signs import colour_signs, signs_of


@dataclass(frozen=True)
class Assignment:
    image: Job | Decoded  # a file to decode, or its pixels
    frame: int | None
    top_k: int
    draws: bool
    request_id: str | None


@dataclass(frozen=True)
class Opinion:
    """What the model alone makes of an image."""

    prediction: Prediction
    text: str  # as the review database holds it
    answers_any: bool
    label: int
    signs: Array | None  # for a model that is watched
    suspicion: float | None = None  # for one that calls cases


# As far as an assignment got. It stops at its pixels where there is no model, and at None for a file that is not small.
Result = Opinion | Decoded | None | Exception


@dataclass
class Done:
    results: list[Result]  # one for each assignment
    decode_seconds: list[float] = field(default_factory=list)  # for each file that was decoded or refused
    inference_seconds: float = 0


def work(predictor: Predictor | None, assignments: list[Assignment]) -> Done:
    """One image's failure is its result. This raises only if the model can no longer run at all."""
    done = Done(results=[])
    for assignment in assignments:
        done.results.append(_decode(assignment.image, done) if isinstance(assignment.image, Job) else assignment.image)

    readable = {place: result for place, result in enumerate(done.results) if isinstance(result, Decoded)}
    if predictor is None:
        for place, decoded in readable.items():
            done.results[place] = decoded.packed()
    elif readable:
        began = time.perf_counter()
        opinions = _assess(predictor, [assignments[place] for place in readable], list(readable.values()))
        done.inference_seconds = time.perf_counter() - began
        for place, opinion in zip(readable, opinions, strict=True):
            done.results[place] = opinion
    return done


def _decode(job: Job, done: Done) -> Result:
    began = time.perf_counter()
    result: Result
    try:
        result = read_if_small(job)
    except Exception as error:
        result = error
    if result is not None:
        done.decode_seconds.append(time.perf_counter() - began)
    return result


def _assess(predictor: Predictor, assignments: list[Assignment], images: list[Decoded]) -> list[Opinion | Exception]:
    pixels = [image.pixels for image in images]
    try:
        found = predictor.assess(pixels, draws=any(assignment.draws for assignment in assignments))
    except Exception as error:
        if len(assignments) == 1:
            _require_working(predictor, error)
            return [error]
        # One by one, so that only the image at fault fails.
        return [_assess(predictor, [each], [image])[0] for each, image in zip(assignments, images, strict=True)]
    signs = signs_of(colour_signs(pixels), found, predictor.manifest.policy.score) if predictor.reference else None
    suspicions = predictor.suspicions(found) if predictor.case_rule else None

    def opinion_on(row: int, asked: Assignment) -> Opinion | Exception:
        try:
            prediction = predictor.describe(
                found,
                row,
                top_k=asked.top_k,
                draws=asked.draws,
                request_id=asked.request_id,
                frame=asked.frame,
                geometry=images[row].geometry,
            )
        except Exception as error:
            return error
        its_signs = None if signs is None or prediction.guarantee is None else signs[row]
        suspicion = None if suspicions is None else float(suspicions[row])
        answers_any = not prediction.abstain or any(not finding.abstain for finding in prediction.findings)
        return Opinion(
            prediction, predictor.task.opinion(prediction), answers_any, int(found.likeliest[row]), its_signs, suspicion
        )

    return [opinion_on(row, assignment) for row, assignment in enumerate(assignments)]


def _require_working(predictor: Predictor, error: Exception) -> None:
    """After some errors, as with CUDA, every later call fails too. Then this raises."""
    if not is_out_of_memory(error):
        predictor.assess([fixed_noise(*predictor.manifest.input_shape)])
