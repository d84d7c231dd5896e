"""Two hints to Linux that keep a loaded server small and responsive. Elsewhere they do nothing."""

import ctypes
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
LARGE_BLOCK_BYTES = 4 * 2**20
NICENESS = 10


def return_freed_memory() -> None:
    """By default glibc keeps, for each thread, as much memory as its largest image took."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK_BYTES)


def yield_to_event_loop() -> None:
    """Lower the calling thread's priority, so that probes and refusals stay quick when every core is busy."""
    if sys.platform == "linux":  # where niceness belongs to a thread
        os.nice(NICENESS)
