"""What the figures mean, for a reader who is not a statistician."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from demur.certify.clustered import Estimate
from demur.certify.outcome import Examination, Outcome
from demur.reports.evaluation import Evaluation
from demur.reports.figures import Figures, Rate
from demur.schema import Guarantee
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
    "uncertified": "None, since no certificate covers this version.",
}
MISFILED_COUNT, MISFILED_SHARE = 5, 0.1


@dataclass(frozen=True)
class Summary:
    outcome: Outcome
    headline: str
    sentences: list[str]
    criteria: list[str] = field(default_factory=list)
    result: str = ""
    is_too_few: bool = False  # then it has said so, and how many it takes. Nothing else need say it again.


def percent(share: float | None) -> str:
    """Every measured rate in a report has the same two decimals."""
    return "n/a" if share is None else f"{share:.2%}"


def points(difference: float | None) -> str:
    return "n/a" if difference is None else f"{100 * difference:+.2f}"


def summarise(evaluation: Evaluation) -> Summary:
    figures, examination = evaluation.figures, evaluation.finding
    sufficiency = evaluation.sufficiency
    fails_by_subgroup = figures.outcome != examination.outcome  # then no more images would make it pass
    is_too_few = sufficiency.is_too_few_for(examination) and not fails_by_subgroup
    sentences = [
        *([" ".join(sufficiency.in_words(examination))] if is_too_few else []),
        *examination.obstacles,
        *_what_happened_to_cases(figures),
        *_what_happened(figures, examination),
        *([] if sufficiency.falls_short else _where_it_is_weakest(figures)),
        *_how_the_outlines_did(figures),
        *_how_the_findings_did(figures),
        *_which_subgroups_did_badly(figures),
        *([] if is_too_few else _what_the_other_subgroups_show(figures)),
        *_how_it_compares(figures),
        *_what_may_be_misfiled(figures),
        *_what_was_left_out(figures),
    ]
    headline = _headline(examination, figures, too_few=sufficiency.noun if is_too_few else None)
    if fails_by_subgroup:
        sentences.insert(0, f"Over all images: {headline}")
        headline = f"The guarantee does not hold for {_named(figures, 'broken')}. Do not rely on it there."
    return Summary(
        figures.outcome,
        headline,
        sentences + figures.caveats,
        list(_criteria(figures, evaluation.task)),
        RESULTS[figures.outcome],
        is_too_few,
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


def _which_subgroups_did_badly(figures: Figures) -> Iterator[str]:
    looked_at = counted(len(figures.subgroups), "subgroup")
    for each in [each for each in figures.subgroups if each.broken][:6]:
        yield (
            f"For {each.column} {each.name}, {each.error.count:,} of {counted(each.error.total, 'answer')} were wrong. "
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


def _what_the_other_subgroups_show(figures: Figures) -> Iterator[str]:
    guarantee, subgroups = figures.model.guarantee, figures.subgroups
    if guarantee is None:
        return
    needs = [each.least_needed for each in subgroups if each.least_needed]
    any_did_badly = any(each.broken or each.error.low > guarantee.max_error for each in subgroups)
    if len(needs) < len(subgroups) and not any_did_badly:
        yield f"Of {counted(len(subgroups), 'subgroup')}, none is shown to break a promise."
    if needs:
        yield (
            f"There are too few {figures.unit}s to tell for {_named(figures, 'too few')}. "
            f"A subgroup takes at least {min(needs):,} that are answered, even with no wrong answer."
        )


def _how_it_compares(figures: Figures) -> Iterator[str]:
    compared = figures.comparison
    if compared is None:
        return
    other = compared.other
    wrong = f", and was wrong in {percent(other.error.value)} of its answers" if other.error.total else ""
    yield (
        f"On the same {counted(compared.images, 'image')}, {other.model.name} (version {other.model.version}) answered "
        f"{percent(other.coverage.value)}{wrong}. The two differ on {compared.differing:,}."
    )
    yield _difference("error rate", compared.error_difference)
    yield _difference("share answered", compared.coverage_difference)
    yield _difference("error rate if both answered everything", compared.forced_error_difference)
    yield from compared.caveats


def _difference(rate: str, found: Estimate) -> str:
    if found.value is None:
        return f"Their {rate}s cannot be compared, since at least one answered nothing."
    compares = "is higher" if found.low > 0 else "is lower" if found.high < 0 else "is not shown to differ"
    by_how_much = f"{points(found.value)} points ({points(found.low)} to {points(found.high)})"
    return f"This model's {rate} {compares}: {by_how_much}."


def _headline(examination: Examination, figures: Figures, *, too_few: str | None) -> str:
    """`too_few` is what there are too few of."""
    if figures.model.guarantee is None:
        return "This model promises no error rate. Run demur calibrate before relying on it."
    promises = listed(examination.promises) + assumed(figures.model.guarantee)
    if examination.outcome == "broken":
        return f"The promise that {promises} does not hold on these images. Do not rely on it here."
    if examination.outcome == "kept":
        sure = stated(figures.model.guarantee.confidence)
        return f"The model kept its promise that {promises}. These images show that with {sure} confidence."
    if too_few:
        return f"Too few {too_few}s to tell whether {promises}."
    return f"These images cannot tell whether {promises}."


def _what_happened_to_cases(figures: Figures) -> Iterator[str]:
    by_case = figures.by_case
    if by_case is None:
        return
    rates = ("Sensitivity", "positive", by_case.sensitivity), ("Specificity", "negative", by_case.specificity)
    for name, kind, rate in rates:
        if rate.total:
            yield (
                f"{name} by case: {rate.count:,} of {counted(rate.total, f'{kind} case')} came out {kind} "
                f"({percent(rate.value)}, with a range of {percent(rate.low)} to {percent(rate.high)})."
            )
    yield f"A case took {by_case.mean_looks:.2f} looks on average, and at most {by_case.most_looks:,}."
    if by_case.read_in_full:
        yield f"That includes {counted(by_case.read_in_full, 'case')} with no guarantee. cases.csv says why."


def _what_happened(figures: Figures, examination: Examination) -> Iterator[str]:
    coverage, error = figures.overall.coverage, figures.overall.error
    asked = counted(coverage.total, "finding" if figures.findings else "image")
    yield (
        f"Of {asked}, the model answered {coverage.count:,} ({percent(coverage.value)}) "
        f"and sent {coverage.total - coverage.count:,} to a person."
    )
    if not coverage.count:
        return
    sentences = [f"It was wrong in {error.count:,} of its answers ({percent(error.value)})."]
    if _range_tells_the_same(error, examination, figures.model.guarantee):
        sentences.append(f"On more images like these, expect between {percent(error.low)} and {percent(error.high)}.")
    if coverage.count < coverage.total:
        mistakes = coverage.total - figures.accuracy.monte_carlo_mean.count
        sentences.append(
            f"Answering everything, it would have made {counted(mistakes, 'mistake')} "
            f"({percent(mistakes / coverage.total)})."
        )
    yield " ".join(sentences)


def _range_tells_the_same(error: Rate, examination: Examination, guarantee: Guarantee | None) -> bool:
    """A range is two-sided and the tests are not, so near a limit it would seem to deny their result."""
    if guarantee is None:
        return True
    limit = guarantee.max_error
    suggested = "kept" if error.high <= limit else "broken" if error.low > limit else "inconclusive"
    return suggested == examination.outcome and not examination.obstacles


def _where_it_is_weakest(figures: Figures) -> Iterator[str]:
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
    yield f"Of {counted(in_full.total, 'image')}, {in_full.count:,} got an answer for every finding."
    if never := [label for label, each in figures.findings.items() if each.why_uncertified]:
        yield f"It always abstains on {listed(never, 100)}, for which it has no certificate."
    unfound = [
        f"{label} (in {counted(each.present.count, 'image')})"
        for label, each in figures.findings.items()
        if each.present.count and each.coverage.count and not each.found.count
    ]
    if unfound:
        yield f'It never found {listed(unfound, 100)}. On these images, it did no better there than "always absent".'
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
