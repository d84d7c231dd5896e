"""What the figures mean, for a reader who is not a statistician."""

from dataclasses import dataclass
from typing import Literal

from demur.reports.evaluation import Figures
from demur.reports.statistics import Rate


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "doubt", "bad"]
    headline: str
    sentences: list[str]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def judge(figures: Figures) -> Verdict:
    coverage, error = figures.overall.coverage, figures.overall.error
    sentences = [
        f"Of {coverage.total:,} images, the model answered {coverage.count:,} ({percent(coverage.value)}) "
        f"and sent {coverage.total - coverage.count:,} to a person."
    ]
    if not coverage.count:
        return Verdict("doubt", "The model answered none of these images.", sentences + figures.caveats)
    all_mistakes = figures.cases - figures.accuracy.monte_carlo_mean.count
    sentences.append(
        f"It was wrong in {error.count:,} of its answers ({percent(error.value)}). On more images like these, expect "
        f"between {percent(error.low)} and {percent(error.high)}. Answering everything, it would have been wrong "
        f"{all_mistakes:,} times ({percent(all_mistakes / figures.cases)})."
    )
    label, worst = max(figures.classes.items(), key=lambda item: item[1].missed.value or 0)
    if worst.missed.count:
        sentences.append(
            f"Its weakest class is {label}: {worst.missed.count} of those {worst.missed.total:,} images "
            f"({percent(worst.missed.value)}) were answered as something else."
        )
    sentences += [_does_dropout_help(figures), *figures.caveats]

    guarantee = figures.model.guarantee
    if guarantee is None:
        return Verdict(
            "doubt", "This model promises no error rate. Run demur calibrate before relying on it.", sentences
        )
    promises: list[tuple[str, float, Rate]] = [
        (f"at most {guarantee.max_error * 100:g}% wrong answers", guarantee.max_error, error),
        *(
            (f"at most {rate * 100:g}% of {label} missed", rate, figures.classes[label].missed)
            for label, rate in guarantee.max_miss.items()
        ),
    ]
    if broken := [words for words, limit, seen in promises if seen.low > limit]:
        return Verdict(
            "bad", f"The promise of {broken[0]} does not hold on these images. Do not rely on it here.", sentences
        )
    if doubted := [words for words, limit, seen in promises if seen.value is None or seen.value > limit]:
        return Verdict(
            "doubt", f"The promise of {doubted[0]} was not met here, though chance could explain it.", sentences
        )
    return Verdict(
        "good", f"On these images the model kept its promise of {' and '.join(p[0] for p in promises)}.", sentences
    )


def _does_dropout_help(figures: Figures) -> str:
    low, high = figures.aurc_minus_single_pass
    comparison = "better than" if high < 0 else "worse than" if low > 0 else "about as well as"
    return f"Dropout sampling picks out the mistakes {comparison} the network's plain confidence does."
