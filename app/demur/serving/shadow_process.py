"""A shadow's model, in a process of its own that gets only the processor time which nothing else wants."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from demur.decision import Upload
from demur.errors import ModelError
from demur.predictor import Predictor
from demur.processes import NICENESS, Child, ChildEndedError, lower_priority
from demur.review.shadows import Said
from demur.serving.registry import load_model
from demur.serving.settings import Settings

PATIENCE_SECONDS = 300  # for one call, on a machine that may leave it little
FAILED = Said(label=None, confident=False)


class ShadowProcess:
    """It starts when it is first needed, and again after it has ended. One thread uses it, and any may stop it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: Child | None = None
        self._version: str | None = None  # that it has loaded

    def load(self, shadow: Predictor) -> None:
        """The child reads the folder for itself, since not every engine can be sent to it."""
        if self._child and self._child.is_alive and self._version == shadow.info.version:
            return
        self.stop()
        self._child, self._version = Child(), None
        needs_a_gpu = shadow.manifest.precision in ("tf32", "float16")
        settings = self._settings.model_copy(update={"threads": 1} | ({} if needs_a_gpu else {"device": "cpu"}))
        with self._in_time():
            self._version = self._child.call(_load_here, str(shadow.folder), settings)
        if self._version != shadow.info.version:
            raise ModelError(f"{shadow.folder} no longer holds version {shadow.info.version}. Reload {shadow.name}.")

    def answer(self, uploads: Sequence[Upload]) -> list[Said]:
        """If the process ends, these have failed. To skip them could hide the very images that end it."""
        assert self._child
        try:
            with self._in_time():
                return self._child.call(_answer_here, [(upload.content, upload.frame) for upload in uploads])
        except ChildEndedError:
            return [FAILED] * len(uploads)

    def stop(self) -> None:
        if self._child:
            self._child.stop()

    def interrupt(self) -> None:
        """End the call in hand."""
        if self._child:
            self._child.process.kill()

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        timer = threading.Timer(PATIENCE_SECONDS, self.interrupt)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


# The rest runs in the shadow's process.
_loaded: list[Predictor] = []


def _load_here(folder: str, settings: Settings) -> str:
    lower_priority(NICENESS)
    _loaded[:] = [load_model(folder, settings)]
    if sys.platform == "linux":  # only now, or it could take minutes to start. Its decoders inherit this.
        with suppress(OSError):  # some sandboxes forbid it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    return _loaded[0].info.version


def _answer_here(files: list[tuple[bytes, int | None]]) -> list[Said]:
    answers = []
    for content, frame in files:
        try:
            prediction = _loaded[0].predict(content, frame=frame, top_k=1)
            answers.append(Said(prediction.label, not prediction.abstain, prediction.probability))
        except Exception:  # the shadow's own failure, which its report counts
            answers.append(FAILED)
    return answers
