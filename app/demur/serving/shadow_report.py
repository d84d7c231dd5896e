"""A shadow beside the live model. Only the random sample is evidence: other verdicts are on the live one's doubts."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from demur.certify import clustered
from demur.certify.clustered import Counts
from demur.review import models, shadows
from demur.review.shadows import Run, Said, Sampled
from demur.schema import ModelId, ModelInfo
from demur.schema.shadow import Contender, Estimate, ShadowReport
from demur.schema.watch import Event
from demur.serving.promotion import obstacle_to_promoting, would_go_back
from demur.serving.registry import Registry
from demur.serving.renewal import to_inherit
from demur.serving.reviewed import Reviewed
from demur.spelling import bare_label

Estimates = dict[str, Estimate]  # by the name of the rate
NEITHER_LABEL = ""


def shadow_report(name: str, registry: Registry, reviewed: Reviewed, fault: str | None) -> ShadowReport:
    reviewed.refresh()
    live, shadow = registry.get(name), registry.shadow_of(name)
    with reviewed.database.reading() as connection:
        since, totals, sample = shadows.both_ways(connection, Run(name, live.info.version, shadow.info.version))
        inherited = to_inherit(shadow, models.lineages(connection), reviewed.standing) if shadow.certificate else []
    of_the_live, of_the_shadow, differences = _allowing_for_the_unsettled(tuple(sample))

    def contender(model: ModelInfo, said: list[Said], answered: int, rates: Estimates, more: list[Event]) -> Contender:
        kinds = {event.kind for event in reviewed.standing.in_force(model) + more}
        judged, wrong = _counts(said, [image.verdict for image in sample])["error"]
        return Contender(
            model=ModelId(name=model.name, version=model.version),
            guarantee=model.guarantee,
            status="suspended" if "suspended" in kinds else "drifted" if kinds else "ok",
            answered=answered,
            judged=int(judged.sum()),
            errors=int((judged & wrong).sum()),
            exceeds_its_promise=model.guarantee is not None and rates["error"].low > model.guarantee.max_error,
            **rates,
        )

    return ShadowReport(
        time=datetime.now(UTC),
        since=datetime.fromtimestamp(since, UTC) if since else None,
        live=contender(live.info, [each.live for each in sample], totals.live_answered, of_the_live, []),
        shadow=contender(
            shadow.info, [each.shadow for each in sample], totals.shadow_answered, of_the_shadow, inherited
        ),
        images=totals.images,
        skipped=totals.skipped,
        failed=totals.failed,
        agreed=totals.agreed,
        drawn=len(sample),
        verdicts=sum(image.verdict is not None for image in sample),
        unsettled=sum(image.is_unsettled for image in sample),
        error_difference=differences["error"],
        share_answered_difference=differences["share_answered"],
        forced_error_difference=differences["forced_error"],
        labels_unknown_to_readers=_only_of(shadow.info, live.info),
        labels_it_lacks=_only_of(live.info, shadow.info),
        was_live=would_go_back(name, registry, reviewed),
        obstacle=obstacle_to_promoting(name, registry, reviewed),
        fault=fault,
    )


def _only_of(model: ModelInfo, other: ModelInfo) -> list[str]:
    others = set(map(bare_label, other.labels))
    return [label for label in model.labels if bare_label(label) not in others]


@lru_cache(maxsize=4)  # a page asks every few seconds
def _allowing_for_the_unsettled(sample: tuple[Sampled, ...]) -> list[Estimates]:
    """Leaving out the unsettled would flatter the live model: second readers and looks are called where it errs."""
    outcomes = [[image.verdict for image in sample]]
    if any(image.is_unsettled for image in sample):
        outcomes.append(_settled_as(sample, lambda image: image.live.label))
        outcomes.append(_settled_as(sample, lambda image: image.shadow.label))
        outcomes.append(_settled_as(sample, lambda _: NEITHER_LABEL))
    by_outcome = [_estimates(sample, verdicts) for verdicts in outcomes]
    return [
        {rate: _widest(*(each[rate] for each in estimates)) for rate in estimates[0]}
        for estimates in zip(*by_outcome, strict=True)
    ]


def _settled_as(sample: Sequence[Sampled], truth: Callable[[Sampled], str | None]) -> list[str | None]:
    """The verdicts, if each unsettled image turned out so."""
    return [(truth(image) or NEITHER_LABEL) if image.is_unsettled else image.verdict for image in sample]


def _widest(*estimates: Estimate) -> Estimate:
    """Around the value of the first."""
    low, high = min(each.low for each in estimates), max(each.high for each in estimates)
    return Estimate(value=estimates[0].value, low=low, high=high)


def _estimates(sample: Sequence[Sampled], verdicts: list[str | None]) -> list[Estimates]:
    """The live model's, the shadow's, and their differences."""
    units = np.array([image.unit for image in sample], np.intp)
    weights = np.array([float(f"{1 / image.chance:.3g}") for image in sample])  # rounded, so that few units differ
    live = _counts([each.live for each in sample], verdicts)
    shadow = _counts([each.shadow for each in sample], verdicts)
    found = [
        {rate: clustered.rate(counts, units, weights) for rate, counts in live.items()},
        {rate: clustered.rate(counts, units, weights) for rate, counts in shadow.items()},
        {rate: clustered.difference(shadow[rate], live[rate], units, weights) for rate in live},
    ]
    return [{rate: Estimate(**asdict(estimate)) for rate, estimate in each.items()} for each in found]


def _counts(said: list[Said], verdicts: list[str | None]) -> dict[str, Counts]:
    confident = np.array([each.confident for each in said], bool)
    has_verdict = np.array([verdict is not None for verdict in verdicts], bool)
    wrong = np.array([each.label != verdict for each, verdict in zip(said, verdicts, strict=True)], bool)
    return {
        "share_answered": Counts(np.ones_like(confident), confident),
        "error": Counts(confident & has_verdict, wrong),
        "forced_error": Counts(has_verdict, wrong),
    }
