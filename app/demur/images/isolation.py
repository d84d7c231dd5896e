"""Decode in child processes, under limits of time and memory.

A small file can ask for minutes or gigabytes, native decoders can abort on a damaged one, and pydicom's
warnings quote patient metadata. None of that may reach the server.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from demur.errors import ImageError, ImageTooLargeError, InferenceError
from demur.images.decoding import DAMAGED, Job, decode
from demur.images.limits import EXPANDS
from demur.images.preprocessing import Pixels

TOO_SLOW = "The image cannot be decoded in the time allowed. Send a smaller or simpler file."
START_SECONDS = 120
BASE_MEMORY = 512 * 2**20
MEMORY_PER_PIXEL = 16
FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(4 << 20)}  # an idle child keeps little


class Children:
    """One child for each thread that is decoding. They are started when needed, and kept."""

    def __init__(self, niceness: int) -> None:
        self.niceness = niceness
        self._idle: queue.LifoQueue[Child] = queue.LifoQueue()

    def decode(self, job: Job, seconds: float) -> Pixels:
        if seconds <= 0:
            raise ImageTooLargeError(TOO_SLOW)
        child = self._take()
        try:
            reply: Pixels | ImageError = child.ask(job, seconds)
        except BaseException:
            child.stop()  # left in mid-exchange, it would answer the next file with this one's pixels
            raise
        self._idle.put(child)
        if isinstance(reply, ImageError):
            raise reply
        return reply

    def _take(self) -> "Child":
        while True:
            try:
                child = self._idle.get_nowait()
            except queue.Empty:
                return Child(self.niceness)
            if child.process.poll() is None:
                return child
            child.stop()


class Child:
    def __init__(self, niceness: int) -> None:
        paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({niceness})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | FRUGAL | {"PYTHONPATH": paths.rstrip(os.pathsep)},
            process_group=0,  # out of reach of Ctrl-C. In a new session, Linux would ignore its niceness.
        )
        self.is_late = False
        atexit.register(self.stop)
        try:
            self.ask(None, START_SECONDS)  # so that starting is not counted against a file
        except ImageError:
            raise InferenceError("The decoder could not start.") from None

    def ask(self, job: Job | None, seconds: float) -> Any:
        assert self.process.stdin and self.process.stdout
        watchdog = threading.Timer(seconds, self._end_as_late)
        watchdog.start()
        try:
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = self.process.wait()
            if self.is_late:
                raise ImageTooLargeError(TOO_SLOW) from None
            if code in (1, -9):
                raise InferenceError(f"The decoder could not run, or the machine is out of memory ({code}).") from None
            raise ImageError(DAMAGED) from None  # it crashed on this file
        finally:
            watchdog.cancel()
            watchdog.join()  # or it could end the child during its next file

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.process.kill()
        self.process.communicate()

    def _end_as_late(self) -> None:
        self.is_late = True
        self.process.kill()


def serve(niceness: int) -> None:
    """The child's loop. It ends when the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the decoders print
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends with its parent, which may still be draining
    if sys.platform != "win32":
        os.nice(niceness)
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    while True:
        pickle.dump(_reply_to(pickle.load(sys.stdin.buffer)), replies)
        replies.flush()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end the file in hand."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _reply_to(job: Job | None) -> Pixels | ImageError | None:
    if job is None:
        return None
    _limit_memory(BASE_MEMORY + MEMORY_PER_PIXEL * job.max_pixels)
    try:
        return decode(job)
    except ImageError as error:
        return error
    except MemoryError:
        return ImageTooLargeError(EXPANDS)


def _limit_memory(limit: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would write the image to disk
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
