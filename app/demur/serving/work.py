"""What a worker does with a batch: decode the small files, run the model once, and describe each row.

What goes in and what comes out is plain data, so this runs as well in another process as in a thread.
"""

import time
from dataclasses import dataclass, field

from demur.arrays import Array, Floats
from demur.images.decoding import Job
from demur.images.preprocessing import PackedPixels, pack
from demur.images.reading import read_if_small
from demur.predictor import Predictor
from demur.runtime.masks import fixed_noise
from demur.runtime.sampler import is_out_of_memory
from demur.schema import Prediction
from demur.triage.assessment import Assessment
from demur.watch.signs import colour_signs, signs_of


@dataclass(frozen=True)
class Task:
    image: Job | PackedPixels  # a file to decode, or its pixels
    frame: int | None
    top_k: int
    draws: bool
    request_id: str | None


@dataclass(frozen=True)
class Opinion:
    """What the model alone makes of an image."""

    prediction: Prediction
    label: int
    signs: Array | None  # for a model that is watched
    suspicion: float | None = None  # for one that calls cases


# As far as a task got. It stops at its pixels where there is no model, and at None for a file that is not small.
Result = Opinion | PackedPixels | None | Exception


@dataclass
class Done:
    results: list[Result]  # one for each task
    decode_seconds: list[float] = field(default_factory=list)  # for each file that was decoded or refused
    inference_seconds: float = 0


def work(predictor: Predictor | None, tasks: list[Task]) -> Done:
    """One image's failure is its result. This raises only if the model can no longer run at all."""
    done = Done(results=[])
    for task in tasks:
        done.results.append(_decode(task.image, done) if isinstance(task.image, Job) else task.image)

    readable = {
        place: result
        for place, result in enumerate(done.results)
        if result is not None and not isinstance(result, Exception | Opinion)
    }
    if predictor is None:
        for place, pixels in readable.items():
            done.results[place] = pack(pixels)
    elif readable:
        began = time.perf_counter()
        opinions = _assess(predictor, [tasks[place] for place in readable], list(readable.values()))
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


def _assess(predictor: Predictor, tasks: list[Task], images: list[PackedPixels]) -> list[Opinion | Exception]:
    try:
        found = predictor.assess(images, draws=any(task.draws for task in tasks))
    except Exception as error:
        if len(tasks) == 1:
            _require_working(predictor, error)
            return [error]
        # One by one, so that only the image at fault fails.
        return [_assess(predictor, [task], [image])[0] for task, image in zip(tasks, images, strict=True)]

    signs = signs_of(colour_signs(images), found, predictor.manifest.policy.score) if predictor.reference else None
    suspicions = predictor.suspicions(found) if predictor.case_rule else None
    return [_opinion(predictor, task, found, row, signs, suspicions) for row, task in enumerate(tasks)]


def _opinion(
    predictor: Predictor, task: Task, found: Assessment, row: int, signs: Array | None, suspicions: Floats | None
) -> Opinion | Exception:
    try:
        prediction = predictor.describe(
            found, row, top_k=task.top_k, draws=task.draws, request_id=task.request_id, frame=task.frame
        )
    except Exception as error:
        return error
    label = int(found.mean[row].argmax())
    its_signs = None if signs is None or prediction.guarantee is None else signs[row]
    suspicion = None if suspicions is None else float(suspicions[row])
    return Opinion(prediction, label, its_signs, suspicion)


def _require_working(predictor: Predictor, error: Exception) -> None:
    """After some errors, as with CUDA, every later call fails too. Then this raises."""
    if not is_out_of_memory(error):
        predictor.sampler(fixed_noise(1, *predictor.manifest.input_shape))
