"""Time several methods side by side. Needs only torch, so that it runs on a bare GPU machine."""

import ctypes
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

TURN_SECONDS = 0.2
SLOW_SECONDS, SLOW_TURNS = 0.7, 3


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0  # resident memory above that at rest, during the first call

    @property
    def ms(self) -> float:
        return 1000 * statistics.median(self.seconds)

    def __str__(self) -> str:
        if len(self.seconds) < 2:
            return short(self.ms)
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return f"{short(self.ms)} ± {short(500 * (high - low), 2)}"


def race(
    methods: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], rounds: int, *, memory: bool = True
) -> dict[str, Timing]:
    """The methods take turns, so that a noisy spell hits all alike. Successive calls get different inputs.

    Each turn begins with an untimed call, unless that call is too slow for warming up to matter.
    A method that slow takes only the first few turns. Measuring `memory` needs all of Linux's /proc.
    """
    timings, feeds = {name: Timing() for name in methods}, {name: cycle(inputs) for name in methods}
    for number in range(rounds):
        for name, method in methods.items():
            if number >= SLOW_TURNS and timings[name].ms > 1000 * SLOW_SECONDS:
                continue
            time.sleep(0.05)  # the last method's threads stop spinning
            resting = _reset_peak() if memory and number == 0 else 0
            turn = [_time(method, next(feeds[name]))]
            if memory and number == 0:
                timings[name].peak_mb = memory_mb("VmHWM") - resting
            if turn[0] < SLOW_SECONDS:
                turn = []
                while sum(turn) < TURN_SECONDS:
                    turn.append(_time(method, next(feeds[name])))
            timings[name].seconds += turn
    return timings


def memory_mb(kind: str, process: int | str = "self") -> float:
    """VmRSS is resident memory, and VmHWM its peak. Linux only."""
    return int(re.findall(rf"{kind}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e6


def hardware() -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return (
        f"{cpu[0]}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, torch {torch.__version__}"
    )


def short(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def _time(method: Callable[[Any], object], argument: Any) -> float:
    with torch.no_grad():
        start = time.perf_counter()
        method(argument)
        return time.perf_counter() - start


def _reset_peak() -> float:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mb("VmRSS")
