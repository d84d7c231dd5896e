"""Child processes that run our functions, and what a process may use of the machine.

`multiprocessing` would import the user's main script again, and cannot end one call.
"""

import atexit
import ctypes
import logging
import math
import os
import pickle
import platform
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from pathlib import Path
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PIPE_BUFFER_BYTES = 2**17  # a whole reply in one read, since each read must win Python's lock again
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
LARGE_BLOCK_BYTES = 4 * 2**20
NICENESS = 10  # of whatever decodes, samples or compiles, so that probes and refusals stay quick on a busy machine


class ChildEndedError(Exception):
    """The process ended before it replied. A negative `code` is the signal that ended it."""

    def __init__(self, code: int) -> None:
        super().__init__(f"the process ended with code {code}")
        self.code = code


class Child:
    """A Python process that takes one call at a time, and ends with this one.

    What it prints is thrown away, since a decoder's warnings can quote a patient's file. What Demur logs there is
    logged here.
    """

    def __init__(self) -> None:
        search_path = [str(Path(__file__).parents[1]), *map(os.path.abspath, sys.path)]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import answer_calls; answer_calls()"],
            bufsize=PIPE_BUFFER_BYTES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(search_path)},
            process_group=0,  # out of reach of Ctrl-C. In a new session, Linux would ignore its niceness.
        )
        atexit.register(self.stop)

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def call(self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Run a module's function there. What it returns or raises comes back, and must pickle."""
        assert self.process.stdin and self.process.stdout
        message = pickle.dumps((function, args, kwargs), pickle.HIGHEST_PROTOCOL)
        try:
            self.process.stdin.write(message)
            self.process.stdin.flush()
            result, error, records = pickle.load(self.process.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self.stop()
            raise ChildEndedError(self.process.returncode) from None
        except BaseException:
            self.stop()  # left in mid-call, it would give the next caller this one's reply
            raise
        for record in records:
            logging.getLogger(record.name).handle(record)
        if error is None:
            return result  # type: ignore[no-any-return]
        try:
            raise error
        finally:
            del error  # or this frame and the traceback would hold each other, and with them the arguments

    def stop(self) -> None:
        assert self.process.stdin and self.process.stdout
        atexit.unregister(self.stop)
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        with suppress(BrokenPipeError):  # it tries to send the rest of a message
            self.process.stdin.close()


def answer_calls() -> None:
    """The child's loop. It ends when the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # or whatever a library prints would be taken for a reply
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    return_freed_memory()
    logged: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    logging.getLogger("demur").addHandler(QueueHandler(logged))
    while True:
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        result, error = None, None
        try:
            result = function(*args, **kwargs)
        except Exception as raised:
            error = portable(raised)
        records = [logged.get() for _ in range(logged.qsize())]
        replies.write(pickle.dumps((result, error, records), pickle.HIGHEST_PROTOCOL))
        replies.flush()
        del args, kwargs, result, error  # or an idle child would hold on to its last image


def portable(error: Exception) -> Exception:
    """The error in a form that crosses a process, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:  # some libraries' errors cannot be rebuilt from their arguments
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("".join(traceback.format_tb(error.__traceback__)))
    return copy


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end the call in hand."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def lower_priority(niceness: int) -> None:
    """Of the calling thread, and of the threads and processes that it starts later."""
    if sys.platform == "linux":  # where niceness belongs to a thread
        os.nice(niceness)


def return_freed_memory() -> None:
    """By default glibc keeps, for each thread, as much memory as its largest image took."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK_BYTES)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup 2, then 1
        with suppress(OSError):
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota.isdecimal():  # else it is "max" or -1
                return min(allowed, math.ceil(int(quota) / int(period)))
    return allowed


@contextmanager
def stop_tidily_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C, so that unfinished files are removed. Only the main thread can ask for that."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
