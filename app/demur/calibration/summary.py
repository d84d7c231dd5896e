"""What a calibration found, in words."""

from collections.abc import Iterator

import numpy as np

from demur.calibration.cases import CaseTrial
from demur.calibration.procedure import Calibration
from demur.calibration.trial import Trial
from demur.schema import Guarantee
from demur.wording import all_promised, assumed_of_cases, counted, listed, percent, stated

WORTH_A_WARNING = 3  # times the promised rate


def summarise(calibration: Calibration) -> Iterator[str]:
    trial, manifest = calibration.trial, calibration.bundle.manifest
    if manifest.certificate:
        yield from _promises(manifest.certificate.guarantee)
    else:
        yield "Uncertified: the threshold looks good on these images, and promises nothing. Answers carry no guarantee."
    yield f"  It abstains when {manifest.policy.score} is above {trial.threshold:.4g}, or the image is unfamiliar."

    certifying, answered = trial.certifying, trial.answered
    of_units = f" ({counted(certifying.unit_count, trial.noun)})" if certifying.unit_count < len(certifying) else ""
    yield (
        f"  Tuned on {counted(len(trial.tuning), 'image')}. Of {len(certifying):,} others{of_units} it answered "
        f"{answered.sum():,} ({answered.mean():.1%}), {(answered & certifying.wrong).sum():,} of them wrongly."
    )
    yield from _doubtful_answers(trial)
    if trial.cases:
        yield from _call_on_cases(trial.cases)
    for precision, showing in calibration.precisions.items():
        share = "cannot be certified" if showing.answered is None else f"answers {percent(showing.answered)}"
        yield f"  {precision:<8}{showing.milliseconds:7.2f} ms an image, accuracy {percent(showing.accuracy)}, {share}"


def _promises(guarantee: Guarantee) -> Iterator[str]:
    first, *others = all_promised(guarantee)
    yield f"Certified: with {stated(guarantee.confidence)} confidence, {first}."
    yield from (f"  And {promise}." for promise in others)
    yield f"  It assumes this mix: {listed([f'{percent(share)} {label}' for label, share in guarantee.mix.items()])}."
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


def _doubtful_answers(trial: Trial) -> Iterator[str]:
    """A pooled rate can hide that most answers of a rare class are wrong."""
    certifying, labels = trial.certifying, trial.bundle.manifest.labels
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
