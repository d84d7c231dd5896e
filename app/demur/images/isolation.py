"""Decode in child processes, under limits of time and memory.

A small file can ask for minutes or gigabytes, native decoders can abort on a damaged one, and pydicom's
warnings quote patient metadata. None of that may reach the server.
"""

import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from demur.errors import ImageError, ImageTooLargeError, InferenceError
from demur.images.decoding import DAMAGED, Job, decode
from demur.images.geometry import Decoded
from demur.images.limits import EXPANDS
from demur.processes import Child, ChildEndedError, lower_priority

TOO_SLOW = "The image cannot be decoded in the time allowed. Send a smaller or simpler file."
BASE_MEMORY = 512 * 2**20
MEMORY_PER_PIXEL = 16
PYTHON_FAILED, KILLED = 1, -9  # exit codes

Result = TypeVar("Result")


class Decoders:
    """One child for each thread that is decoding. They are started when needed, and kept."""

    def __init__(self, niceness: int) -> None:
        self.niceness = niceness
        self._idle: queue.LifoQueue[Child] = queue.LifoQueue()

    def decode(self, job: Job, seconds: float, cpu_seconds: float = 0) -> Decoded:
        return self.run(partial(decode, job), job.max_pixels, seconds, cpu_seconds)

    def run(self, read: Callable[[], Result], max_pixels: int, seconds: float, cpu_seconds: float) -> Result:
        """A child that takes longer, on the clock or on the processor, is ended. `cpu_seconds` of 0 is no limit."""
        if seconds <= 0:
            raise ImageTooLargeError(TOO_SLOW)
        child, is_late = self._take(), threading.Event()

        def end_as_late() -> None:
            is_late.set()
            child.process.kill()

        watchdog = threading.Timer(seconds, end_as_late)
        watchdog.start()
        try:
            return child.call(_read_within_limits, read, max_pixels, cpu_seconds)
        except ChildEndedError as ended:
            raise ImageTooLargeError(TOO_SLOW) if is_late.is_set() else _error_for(ended.code) from None
        finally:
            watchdog.cancel()
            watchdog.join()  # or it could end the child during its next file
            if is_late.is_set():
                child.stop()
            self._idle.put(child)

    def _take(self) -> Child:
        while True:
            try:
                child = self._idle.get_nowait()
            except queue.Empty:
                return self._start()
            if child.is_alive:
                return child
            child.stop()

    def _start(self) -> Child:
        child = Child()
        try:
            child.call(_prepare, self.niceness)  # so that its imports are not counted against a file
        except ChildEndedError:
            raise InferenceError("The decoder could not start.") from None
        return child


def _error_for(code: int) -> ImageError | InferenceError:
    if code in (PYTHON_FAILED, KILLED):
        return InferenceError(f"The decoder could not run, or the machine is out of memory ({code}).")
    if sys.platform != "win32" and code == -signal.SIGPROF:
        return ImageTooLargeError(TOO_SLOW)
    return ImageError(DAMAGED)  # it crashed on this file


# The rest runs in the child.


def _prepare(niceness: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends with its parent, which may still be draining
    lower_priority(niceness)


def _read_within_limits(read: Callable[[], Result], max_pixels: int, cpu_seconds: float) -> Result:
    _limit_memory(BASE_MEMORY + MEMORY_PER_PIXEL * max_pixels)
    _limit_cpu_time(cpu_seconds)
    try:
        return read()
    except MemoryError:
        raise ImageTooLargeError(EXPANDS) from None
    finally:
        _limit_cpu_time(0)


def _limit_cpu_time(seconds: float) -> None:
    """With no handler, the timer's signal ends the process, even inside a decoder's native code."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _limit_memory(limit: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would write the image to disk
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
