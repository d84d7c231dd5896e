"""Read DICOM in a child process.

Its native decoders can abort on a damaged file and hold the GIL on a sound one, a deflated file can
expand without bound, and pydicom's warnings quote patient metadata. None of that may reach the server.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from demur.errors import ImageError, ImageTooLargeError, InferenceError
from demur.images.limits import room_for
from demur.images.preprocessing import Pixels, Preprocessing

DAMAGED = "The DICOM file is truncated or damaged."
TIME_LIMIT_SECONDS = 120
KILLED = -9
BASE_MEMORY = 1 << 30
MEMORY_PER_PIXEL = 16
FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(4 << 20)}  # an idle child keeps little


def read_dicom(data: bytes, preprocessing: Preprocessing, frame: int | None, max_pixels: int) -> Pixels:
    child = _idle_child()
    try:
        reply = child.ask((data, preprocessing, frame, max_pixels))
        if isinstance(reply, int):
            with room_for(reply):
                reply = child.ask("decode")
    except BaseException:
        child.stop()  # left in mid-exchange, it would answer the next file with this one's pixels
        raise
    _idle.put(child)
    if isinstance(reply, ImageError):
        raise reply
    pixels: Pixels = reply
    return pixels


class _Child:
    def __init__(self) -> None:
        paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | FRUGAL | {"PYTHONPATH": paths.rstrip(os.pathsep)},
            start_new_session=True,  # Ctrl-C must not end it while the server finishes its requests
        )
        atexit.register(self.stop)

    def ask(self, message: object) -> Any:
        assert self.process.stdin and self.process.stdout
        watchdog = threading.Timer(TIME_LIMIT_SECONDS, self.process.kill)
        watchdog.start()
        try:
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            if (code := self.process.wait()) in (1, KILLED):
                raise InferenceError(
                    f"The DICOM decoder could not run, or ran out of memory or time ({code})."
                ) from None
            raise ImageError(DAMAGED) from None  # it crashed on this file
        finally:
            watchdog.cancel()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.process.kill()
        self.process.communicate()


_idle: queue.LifoQueue[_Child] = queue.LifoQueue()


def _idle_child() -> _Child:
    while True:
        try:
            child = _idle.get_nowait()
        except queue.Empty:
            return _Child()
        if child.process.poll() is None:
            return child


def serve() -> None:
    """The child's loop: a file's pixel count, then its pixels once the parent has room for them."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the decoders print
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends with its parent, which may still be draining
    from demur.images import dicom

    def reply(value: object) -> None:
        pickle.dump(value, replies)
        replies.flush()

    while True:  # until the parent closes the pipe, which raises EOFError
        data, preprocessing, frame, max_pixels = pickle.load(sys.stdin.buffer)
        _limit_memory(BASE_MEMORY + MEMORY_PER_PIXEL * max_pixels)
        try:
            reply(dicom.measure(data, max_pixels))
            pickle.load(sys.stdin.buffer)
            reply(dicom.read(data, preprocessing, frame))
        except ImageError as error:
            reply(error)
        except MemoryError:
            reply(ImageTooLargeError("The DICOM file expands to more than the pixel limit allows."))
        except Exception:
            reply(ImageError(DAMAGED))
        del data


def _limit_memory(limit: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would write the image to disk
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
