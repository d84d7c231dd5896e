"""One worker in a process of its own, with a copy of each model. It records nothing, so nothing is lost with it."""

import io
import itertools
import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from demur.errors import InferenceError, ModelError, first_line
from demur.predictor import Predictor
from demur.processes import NICENESS, Child, ChildEndedError, lower_priority, portable
from demur.runtime.engine import OnnxEngine
from demur.runtime.masks import fixed_noise
from demur.serving.work import Assignment, Done, Result, work

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.5
MAX_FAILED_STARTS = 3


class WorkerProcess:
    """It is replaced if it ends, or takes longer than `patience_seconds` over one call.

    It gets each model from the server's memory, never from a folder that may have changed since it was checked.
    It keeps that copy while the server keeps the model, so a replaced version lasts until its last request.
    """

    def __init__(self, *, threads: int, patience_seconds: float, on_restart: Callable[[], None]) -> None:
        self._threads, self._patience_seconds, self._on_restart = threads, patience_seconds, on_restart
        self._child: Child | None = None
        self._numbers: WeakKeyDictionary[Predictor, int] = WeakKeyDictionary()  # by which the process knows its copies
        self._unused_numbers = itertools.count()
        self._in_use = threading.Lock()
        self._busy_since: float | None = None
        self._failed_starts = 0
        self._closing = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, name="worker", daemon=True)

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.process.pid

    @property
    def cannot_start(self) -> bool:
        return self._failed_starts >= MAX_FAILED_STARTS

    def start(self) -> None:
        try:
            self._live_child()
        except ChildEndedError as ended:
            raise InferenceError(f"A worker could not start: {ended}. Try fewer --workers.") from None
        self._supervisor.start()

    def load(self, predictor: Predictor) -> None:
        """Returns once the copy is warm."""
        try:
            with self._turn() as child:
                self._send_copy(child, predictor, number := next(self._unused_numbers))
                self._numbers[predictor] = number
        except Exception as error:
            cause = first_line(error)
            raise ModelError(f"A worker could not load {predictor.name}: {cause}. Try fewer --workers.") from None

    def forget(self, predictor: Predictor) -> None:
        with self._in_use:
            self._numbers.pop(predictor, None)

    def work(self, predictor: Predictor | None, assignments: list[Assignment]) -> Done:
        """If the process ends, its successor takes the images one by one, in case one of them ended it."""
        give_up_at = time.monotonic() + self._patience_seconds
        if done := self._try(predictor, assignments):
            return done
        results: list[Result] = []
        for assignment in assignments:
            done = self._try(predictor, [assignment]) if time.monotonic() < give_up_at else None
            results += done.results if done else [InferenceError("A worker ended on this image. A person must look.")]
        return Done(results)

    def close(self) -> None:
        self._closing.set()
        if self._supervisor.is_alive():
            self._supervisor.join()
        if self._child:
            self._child.process.kill()  # ends any call in hand
            with self._in_use:
                self._child.stop()

    def _try(self, predictor: Predictor | None, assignments: list[Assignment]) -> Done | None:
        try:
            with self._turn() as child:
                number = self._numbers[predictor] if predictor else None
                return child.call(_work_here, number, assignments, still_wanted=set(self._numbers.values()))
        except ChildEndedError:
            return None
        except Exception:
            log.exception("A worker can no longer run its model.")
            if self._child:
                self._child.stop()
            return None

    @contextmanager
    def _turn(self) -> Iterator[Child]:
        """Sole use of a live process, on the supervisor's clock."""
        with self._in_use:
            self._busy_since = time.monotonic()
            try:
                yield self._live_child()
            finally:
                self._busy_since = None

    def _live_child(self) -> Child:
        if self._child and self._child.is_alive:
            return self._child
        if self._child:
            self._child.stop()
            if self._closing.is_set():
                raise ChildEndedError(self._child.process.returncode)
            log.warning("A worker ended with code %d. Starting another.", self._child.process.returncode)
            self._on_restart()

        self._failed_starts += 1  # until it has succeeded
        self._child = child = Child()
        try:
            child.call(_prepare)
            for predictor, number in list(self._numbers.items()):
                self._send_copy(child, predictor, number)
        except Exception:
            child.stop()  # or it would pass for a worker that has every model
            raise
        self._failed_starts = 0
        return child

    def _send_copy(self, child: Child, predictor: Predictor, number: int) -> None:
        file = io.BytesIO()
        pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
        # A session cannot be pickled. The worker opens its own on the same graph, with its share of the threads.
        pickler.dispatch_table = {OnnxEngine: lambda engine: (OnnxEngine, (engine.graph, self._threads))}
        pickler.dump(predictor)
        child.call(_load_here, number, file.getvalue())

    def _supervise(self) -> None:
        while not self._closing.wait(CHECK_SECONDS):
            assert self._child
            busy_since = self._busy_since
            if busy_since is not None and time.monotonic() - busy_since > self._patience_seconds:
                self._child.process.kill()
            elif busy_since is None and not self._child.is_alive:
                self._restart()

    def _restart(self) -> None:
        try:
            with self._turn():  # which begins by starting another
                pass
        except Exception as error:
            log.warning("A worker could not start: %s.", first_line(error))


# The rest runs in the worker's process.
_copies: dict[int, Predictor] = {}


def _prepare() -> None:
    lower_priority(NICENESS)


def _load_here(number: int, pickled: bytes) -> None:
    predictor: Predictor = pickle.loads(pickled)
    predictor.assess([fixed_noise(*predictor.manifest.input_shape)])  # warms it up
    _copies[number] = predictor


def _work_here(number: int | None, assignments: list[Assignment], still_wanted: set[int]) -> Done:
    for unwanted in _copies.keys() - still_wanted:
        del _copies[unwanted]
    done = work(None if number is None else _copies[number], assignments)
    done.results = [portable(result) if isinstance(result, Exception) else result for result in done.results]
    return done
