"""Figures and promises in words, the same in every message and report."""

from collections.abc import Sequence

from demur.schema import Guarantee


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def stated(rate: float) -> str:
    """A rate that someone chose, as they would write it."""
    return f"{rate * 100:g}%"


def percent(share: float | None) -> str:
    """A rate that was measured."""
    if share is None:
        return "n/a"
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def listed(items: Sequence[str], most: int = 10) -> str:
    shown = [*items[:most], *([f"{len(items) - most:,} more"] if len(items) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def promised(guarantee: Guarantee) -> list[str]:
    """In the order of `Target.promises`."""
    return [
        f"at most {stated(guarantee.max_error)} of answers are wrong",
        *(
            f"at most {stated(rate)} of {label} images are answered as something else"
            for label, rate in guarantee.max_miss.items()
        ),
        *(f"at most {stated(rate)} of the answers {label} are wrong" for label, rate in guarantee.max_false.items()),
    ]


def assumed(guarantee: Guarantee) -> str:
    """The prevalence that was stated, as the end of a sentence."""
    shares = [f"{stated(share)} are {label}" for label, share in guarantee.prevalence.items()]
    return f", where {listed(shares)}" if shares else ""
