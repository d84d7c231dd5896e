"""What a calibration found, in words."""

from collections.abc import Iterator

import numpy as np

from demur.calibration.cases import CaseTrial
from demur.calibration.procedure import Calibration
from demur.calibration.trial import Trial
from demur.certify.questions import QuestionTrial
from demur.schema import Guarantee
from demur.tasks import Task
from demur.wording import assumed_of_cases, counted, listed, percent, stated

WORTH_A_WARNING = 3  # times the promised rate


def summarise(calibration: Calibration) -> Iterator[str]:
    trial, manifest = calibration.trial, calibration.bundle.manifest
    task, policy = manifest.as_task(), manifest.policy
    if manifest.certificate:
        yield from _promises(task, manifest.certificate.guarantee)
    else:
        yield "Uncertified: the threshold looks good on these images, and promises nothing. Answers carry no guarantee."
    threshold = "the finding's threshold" if policy.findings else f"{policy.threshold:.4g}"
    yield f"  It abstains when {policy.score} is above {threshold}, or the image is unfamiliar."
    yield from _what_it_answered(trial)
    if policy.findings:
        yield from _each_finding(trial)
    elif task.is_one_class:
        yield from _doubtful_answers(trial.questions[0])
    if trial.cases:
        yield from _call_on_cases(trial.cases)
    for precision, showing in calibration.precisions.items():
        share = "cannot be certified" if showing.answered is None else f"answers {percent(showing.answered)}"
        yield f"  {precision:<8}{showing.milliseconds:7.2f} ms an image, accuracy {percent(showing.accuracy)}, {share}"


def _what_it_answered(trial: Trial) -> Iterator[str]:
    marked, answered, units = trial.marked, trial.assessment.answered, len(np.unique(trial.marked.units))
    of_units = f" ({counted(units, trial.noun)})" if units < len(answered) else ""
    errors = (answered & marked.wrong.any(1)).sum()
    in_full, wrongly = (" in full", "with some finding wrong") if len(trial.questions) > 1 else ("", "wrongly")
    yield (
        f"  Tuned on {counted(trial.tuning_images, 'image')}. Of {len(answered):,} others{of_units} it answered "
        f"{answered.sum():,}{in_full} ({answered.mean():.1%}), {errors:,} of them {wrongly}."
    )
    if np.isfinite(marked.dice).all():
        of_answers = f", and that of its answers {marked.dice[answered].mean():.3f}" if answered.any() else ""
        yield f"  Their mean Dice is {marked.dice.mean():.3f}{of_answers}."


def _each_finding(trial: Trial) -> Iterator[str]:
    yield f"  Of all their findings it answered {percent(trial.share_answered)}."
    for each in trial.passed:
        point, answered = trial.policy.findings[each.question.number].operating_point, each.answered
        yield (
            f"    {each.question.finding}: present from a probability of {point:g}. It answered "
            f"{answered.sum():,} of {len(answered):,} ({answered.mean():.1%}), {each.errors:,} wrongly."
        )
    if failed := [each for each in trial.questions if each.threshold is None]:
        yield f"  It always abstains on {counted(len(failed), 'finding')}, so every image goes to a person for those."
        yield from (f"  {line}" for line in trial.explanations())


def _promises(task: Task, guarantee: Guarantee) -> Iterator[str]:
    first, *others = task.promised(guarantee)
    yield f"Certified: with {stated(guarantee.confidence)} confidence, {first}."
    yield from (f"  And {promise}." for promise in others)
    if guarantee.mix:
        shares = [f"{percent(share)} {label}" for label, share in guarantee.mix.items()]
        yield f"  It assumes this mix: {listed(shares)}."
    if guarantee.per_group:
        yield "  Each patient counts equally, however many images they have."


def _call_on_cases(trial: CaseTrial) -> Iterator[str]:
    rule, counts = trial.rule, trial.counts
    score = rule.score.replace("_", " ")
    if rule.threshold:
        yield f"  A case is negative with no look if no image's {score} reaches {rule.threshold:g}."
    yield f"  A person sees up to {rule.depth} images of a case, the most suspicious first."
    yield f"  That missed {counts.missed:,} of {counted(counts.positive, 'positive case')}."
    if rule.clear:
        yield (
            f"  It is positive with no look if {rule.clear.images:,} images reach {rule.clear.threshold:g}, "
            f"as they did in {counts.false:,} of {counted(counts.negative, 'negative case')}."
        )
    yield f"  {assumed_of_cases(counts)}"


def _doubtful_answers(trial: QuestionTrial) -> Iterator[str]:
    """A pooled rate can hide that most answers of a rare class are wrong."""
    certifying, labels = trial.certifying, trial.question.classes
    weights = trial.answered.astype(float)
    if trial.target.mix is not None:
        class_sizes = np.bincount(certifying.truth, minlength=len(labels)).clip(min=1)
        weights *= (trial.target.mix / class_sizes)[certifying.truth]
    answers = np.bincount(certifying.predicted, weights, minlength=len(labels))
    wrong_answers = np.bincount(certifying.predicted, weights * certifying.wrong, minlength=len(labels))
    false = wrong_answers / np.where(answers > 0, answers, 1)
    worst = int(false.argmax())
    if false[worst] > WORTH_A_WARNING * trial.target.max_error and worst not in trial.target.max_false:
        yield (
            f"  At this mix, about {percent(false[worst])} of the answers {labels[worst]} are wrong. "
            f"To limit that, pass --max-false {labels[worst]}=RATE."
        )
