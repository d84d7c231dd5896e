"""How soon the audit catches a broken promise of 1%, by simulation: python -m benchmarks.audit"""

import bisect

import numpy as np

from benchmarks.timing import print_table
from demur.watch.sequential import Cusum

PROMISE, CLEAN_RATE, CLEAN_VERDICTS = 0.01, 0.005, 2000
RUNS, MOST_VERDICTS = 200, 20_000


def verdicts_until_alarm(rate: float, seed: int) -> float:
    rates = np.repeat([CLEAN_RATE, rate], [CLEAN_VERDICTS, MOST_VERDICTS])
    failures = np.random.default_rng(seed).random(len(rates)) < rates

    def has_alarmed(count: int) -> bool:
        seen = failures[: CLEAN_VERDICTS + count]
        return Cusum.of(np.ones(len(seen)), seen, PROMISE).evidence >= 1

    return bisect.bisect_left(range(MOST_VERDICTS), True, key=has_alarmed) if has_alarmed(MOST_VERDICTS) else np.inf


def row(rate: float) -> list[str]:
    waits = np.array([verdicts_until_alarm(rate, seed) for seed in range(RUNS)])
    return [
        f"{rate:.1%}",
        f"{np.median(waits):.0f}",
        *(f"{(waits <= most).mean():.1%}" for most in (200, MOST_VERDICTS)),
    ]


if __name__ == "__main__":
    header = ["True error", "Median verdicts", "Caught within 200", f"Within {MOST_VERDICTS:,}"]
    print_table(
        f"After {CLEAN_VERDICTS:,} clean verdicts", header, [row(rate) for rate in (0.1, 0.05, 0.03, 0.01, 0.005)]
    )
