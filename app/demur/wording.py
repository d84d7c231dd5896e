"""Figures and promises in words, the same in every message and report."""

from collections.abc import Sequence

from demur.schema import CertifiedCases, Guarantee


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


def promised_of_cases(guarantee: Guarantee) -> list[str]:
    label, missed, false = guarantee.case_call, guarantee.max_missed_cases, guarantee.max_false_cases
    promises = []
    if missed is not None:
        promises.append(f"at most {stated(missed)} of the cases with any {label} image are called negative")
    if false is not None:
        promises.append(f"at most {stated(false)} of the cases with none are called positive")
    return promises


def assumed_of_cases(cases: CertifiedCases) -> str:
    fewest = f"{cases.fewest_images:,} to " if cases.fewest_images < cases.most_images else ""
    return (
        "The call assumes a reader who is right, and cases like those that certified it: "
        f"{fewest}{counted(cases.most_images, 'image')}, "
        f"with at least {cases.fewest_positive_images:,} of the label in a positive one."
    )


def assumed(guarantee: Guarantee) -> str:
    """The prevalence that was stated, as the end of a sentence."""
    shares = [f"{stated(share)} are {label}" for label, share in guarantee.prevalence.items()]
    return f", where {listed(shares)}" if shares else ""
