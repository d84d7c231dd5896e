"""What the figures mean, for a reader who is not a statistician."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from demur.certify.clustered import Estimate
from demur.certify.outcome import Examination, Outcome
from demur.reports.evaluation import Evaluation
from demur.reports.figures import Figures
from demur.tasks import Task
from demur.wording import assumed, counted, listed, stated

USED_FOR = {
    "train": "trained the model",
    "val": "are for tuning",
    "calibration": "are for certifying",
    "test": "are kept for testing",
}
RESULTS = {
    "kept": "Passed.",
    "broken": "Failed.",
    "inconclusive": "Not shown either way.",
    "uncertified": "None, since there is no certificate.",
}
MISFILED_COUNT, MISFILED_SHARE = 5, 0.1


@dataclass(frozen=True)
class Summary:
    outcome: Outcome
    headline: str
    sentences: list[str]
    criteria: list[str] = field(default_factory=list)
    result: str = ""


def percent(share: float | None) -> str:
    """Every measured rate in a report has the same two decimals."""
    return "n/a" if share is None else f"{share:.2%}"


def points(difference: float | None) -> str:
    return "n/a" if difference is None else f"{100 * difference:+.2f}"


def summarise(evaluation: Evaluation) -> Summary:
    figures, examination = evaluation.figures, evaluation.finding
    sentences = [
        *_what_is_missing(examination, figures),
        *_what_happened_to_cases(figures),
        *_what_happened(figures),
        *_how_the_outlines_did(figures),
        *_how_the_findings_did(figures),
        *_how_the_subgroups_did(figures),
        *_how_it_compares(figures),
        *_what_may_be_misfiled(figures),
        *_what_was_left_out(figures),
    ]
    headline = _headline(examination, figures)
    if figures.outcome != examination.outcome:
        sentences.insert(0, f"Over all images: {headline}")
        headline = f"The promise does not hold for {_named(figures, 'broken')}. Do not rely on it there."
    return Summary(
        figures.outcome,
        headline,
        sentences + figures.caveats,
        list(_criteria(figures, evaluation.task)),
        RESULTS[figures.outcome],
    )


def _criteria(figures: Figures, task: Task) -> Iterator[str]:
    guarantee = figures.model.guarantee
    if guarantee is None:
        return
    promises = listed(task.promised(guarantee), most=100) + assumed(guarantee)
    yield f"To pass, these images must show with {stated(guarantee.confidence)} confidence that {promises}."
    if columns := list(dict.fromkeys(each.column for each in figures.subgroups)):
        yield f"No subgroup by {listed(columns)} may be shown to break that."


def _named(figures: Figures, outcome: str) -> str:
    return listed([f"{each.column} {each.name}" for each in figures.subgroups if each.outcome == outcome], most=6)


def _how_the_subgroups_did(figures: Figures) -> Iterator[str]:
    if not figures.subgroups:
        return
    looked_at = counted(len(figures.subgroups), "subgroup")
    for each in [each for each in figures.subgroups if each.broken][:6]:
        yield (
            f"For {each.column} {each.name}, {each.error.count:,} of {counted(each.error.total, 'answer')} are wrong. "
            f"That breaks the promise that {listed(each.broken)}, even allowing for {looked_at}."
        )
    guarantee = figures.model.guarantee
    others = [each for each in figures.subgroups if not each.broken]
    if guarantee and (high := [each for each in others if each.error.low > guarantee.max_error]):
        names = listed([f"{each.column} {each.name}" for each in high], most=6)
        yield (
            f"Look closer at {names}: counted image by image, the error is above {stated(guarantee.max_error)}. "
            f"With each {figures.unit} counting equally, and allowing for {looked_at}, that is not shown."
        )
    elif guarantee and len(others) == len(figures.subgroups) and any(each.outcome != "too few" for each in others):
        yield f"None of {looked_at} is shown to break the promise."
    if few := _named(figures, "too few"):
        yield f"There are too few {figures.unit}s to tell for {few}."


def _how_it_compares(figures: Figures) -> Iterator[str]:
    compared = figures.comparison
    if compared is None:
        return
    other = compared.other
    yield (
        f"On the same {counted(compared.images, 'image')}, {other.model.name} (version {other.model.version}) answered "
        f"{percent(other.coverage.value)}, and was wrong in {percent(other.error.value)} of its answers. "
        f"The two differ on {compared.differing:,}."
    )
    yield _difference("error rate", compared.error_difference)
    yield _difference("share answered", compared.coverage_difference)
    yield _difference("error rate if both answered everything", compared.forced_error_difference)
    yield from compared.caveats


def _difference(rate: str, found: Estimate) -> str:
    if found.value is None:
        return f"Their {rate} cannot be compared, since one answered nothing."
    verdict = "is higher" if found.low > 0 else "is lower" if found.high < 0 else "is not shown to differ"
    return f"This model's {rate} {verdict}: {points(found.value)} points ({points(found.low)} to {points(found.high)})."


def _headline(examination: Examination, figures: Figures) -> str:
    if figures.model.guarantee is None:
        return "This model promises no error rate. Run demur calibrate before relying on it."
    promises = listed(examination.promises) + assumed(figures.model.guarantee)
    if examination.outcome == "broken":
        return f"The promise that {promises} does not hold on these images. Do not rely on it here."
    if examination.outcome == "kept":
        sure = stated(figures.model.guarantee.confidence)
        return f"The model kept its promise that {promises}. These images show that with {sure} confidence."
    if examination.obstacles:
        return f"These images cannot tell whether {promises}."
    return f"Too few {figures.unit}s to tell whether {promises}."


def _what_is_missing(examination: Examination, figures: Figures) -> Iterator[str]:
    yield from examination.obstacles
    if examination.more_needed:
        yield (
            f"The evidence is {counted(figures.independent_cases, figures.unit)}. "
            f"At the rates seen so far, about {examination.more_needed:,} more would settle it."
        )


def _what_happened_to_cases(figures: Figures) -> Iterator[str]:
    by_case = figures.by_case
    if by_case is None:
        return
    rates = ("Sensitivity", "positive", by_case.sensitivity), ("Specificity", "negative", by_case.specificity)
    for name, kind, rate in rates:
        if rate.total:
            yield (
                f"{name} by case: {rate.count:,} of {counted(rate.total, f'{kind} case')} came out {kind} "
                f"({percent(rate.value)}; expect between {percent(rate.low)} and {percent(rate.high)})."
            )
    yield f"A right reader needed {by_case.mean_looks:.2f} looks for each case, and at most {by_case.most_looks:,}."
    if by_case.read_in_full:
        yield f"That includes {counted(by_case.read_in_full, 'case')} with no guarantee. cases.csv says why."


def _what_happened(figures: Figures) -> Iterator[str]:
    coverage, error = figures.overall.coverage, figures.overall.error
    asked = counted(coverage.total, "finding" if figures.findings else "image")
    yield (
        f"Of {asked}, the model answered {coverage.count:,} ({percent(coverage.value)}) "
        f"and sent {coverage.total - coverage.count:,} to a person."
    )
    if not coverage.count:
        return
    all_mistakes = coverage.total - figures.accuracy.monte_carlo_mean.count
    yield (
        f"It was wrong in {error.count:,} of its answers ({percent(error.value)}). On more images like these, expect "
        f"between {percent(error.low)} and {percent(error.high)}. Answering everything, it would have made "
        f"{counted(all_mistakes, 'mistake')} ({percent(all_mistakes / coverage.total)})."
    )
    worst = max((row.missed.value or 0 for row in figures.classes.values()), default=0)
    weakest = [label for label, row in figures.classes.items() if row.missed.value == worst]
    if worst:
        subject = "Its weakest class is" if len(weakest) == 1 else "Its weakest classes are"
        yield f"{subject} {listed(weakest)}: {percent(worst)} of those images were answered as something else."


def _how_the_outlines_did(figures: Figures) -> Iterator[str]:
    if outlines := figures.outlines:
        of_answers = outlines.mean_dice_answered
        yield (
            f"An outline is wrong if its Dice is below {outlines.min_dice:g}. The mean Dice is {outlines.mean_dice:.3f}"
            + ("." if of_answers is None else f", and that of its answers {of_answers:.3f}.")
        )


def _how_the_findings_did(figures: Figures) -> Iterator[str]:
    if not (figures.findings and figures.images_answered):
        return
    in_full = figures.images_answered
    yield f"It answered every finding of {in_full.count:,} of {counted(in_full.total, 'image')}."
    if never := [label for label, each in figures.findings.items() if each.why_uncertified]:
        yield f"It always abstains on {listed(never, 100)}, for which it has no certificate."
    unfound = [
        f"{label} (in {counted(each.present.count, 'image')})"
        for label, each in figures.findings.items()
        if each.present.count and each.coverage.count and not each.found.count
    ]
    if unfound:
        yield f'It never found {listed(unfound, 100)}. There it does no better than to say "always absent".'
    if unknown := sum(each.unknown for each in figures.findings.values()):
        yield f"The figures leave out {counted(unknown, 'finding')} whose truth is unknown."


def _what_may_be_misfiled(figures: Figures) -> Iterator[str]:
    suspects = [
        f"{each.answered:,} images labelled {each.true_label} were confidently answered as {each.label}"
        for each in figures.mix_ups
        if each.answered >= max(MISFILED_COUNT, MISFILED_SHARE * figures.classes[each.true_label].coverage.total)
    ]
    if suspects:
        yield f"{listed(suspects, 3)}. They may be misfiled: have someone check their labels."


def _what_was_left_out(figures: Figures) -> Iterator[str]:
    parts = [f"{counted(count, 'image')} that {USED_FOR[part]}" for part, count in figures.left_out.items()]
    if parts:
        yield f"Left out, with their copies and their patients' other images: {listed(parts)}."
