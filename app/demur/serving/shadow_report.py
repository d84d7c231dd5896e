"""A shadow beside the live model. Only the random sample is evidence: other verdicts are on the live one's doubts."""

from dataclasses import asdict
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from demur.certify import clustered
from demur.certify.clustered import Counts
from demur.review import shadows
from demur.review.shadows import Run, Said, Sampled
from demur.schema import ModelId, ModelInfo, WatchStatus
from demur.schema.shadow import Contender, Estimate, ShadowReport
from demur.serving.promotion import obstacle_to_promoting, would_go_back
from demur.serving.registry import Registry
from demur.serving.reviewed import Reviewed
from demur.spelling import spelt_as

TOTALS = ("images", "skipped", "failed", "agreed")


def shadow_report(name: str, registry: Registry, reviewed: Reviewed, fault: str | None) -> ShadowReport:
    reviewed.refresh()
    live, shadow = registry.get(name).info, registry.shadow_of(name).info
    with reviewed.database.reading() as connection:
        run = shadows.totals(connection, Run(name, live.version, shadow.version))
        sample = tuple(shadows.sample(connection, run.number)) if run else ()
    of_the_live, of_the_shadow, differences = _estimates(sample)

    def contender(model: ModelInfo, answered: int, figures: dict[str, Any]) -> Contender:
        status: WatchStatus = "drifted" if reviewed.standing.withdrawn(model) else "ok"
        return Contender(
            model=ModelId(name=model.name, version=model.version),
            guarantee=model.guarantee,
            status="suspended" if reviewed.standing.is_suspended(model) else status,
            answered=answered,
            **figures,
        )

    return ShadowReport(
        time=datetime.now(UTC),
        since=run.time if run else None,
        live=contender(live, run.live_answered if run else 0, of_the_live),
        shadow=contender(shadow, run.shadow_answered if run else 0, of_the_shadow),
        **{total: getattr(run, total, 0) for total in TOTALS},
        drawn=len(sample),
        verdicts=sum(image.verdict is not None for image in sample),
        **differences,
        labels_unknown_to_readers=[label for label in shadow.labels if spelt_as(label, live.labels) not in live.labels],
        was_live=would_go_back(name, registry, reviewed),
        obstacle=obstacle_to_promoting(name, registry, reviewed),
        fault=fault,
    )


@lru_cache(maxsize=4)  # a page asks every few seconds, and verdicts come more slowly
def _estimates(sample: tuple[Sampled, ...]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The live model's, the shadow's, and their differences."""
    units = np.array([image.unit for image in sample], np.intp)
    weights = np.array([float(f"{1 / image.chance:.3g}") for image in sample])  # rounded, so that few units differ
    verdicts = [image.verdict for image in sample]
    live, shadow = (
        _counts([each.live for each in sample], verdicts),
        _counts([each.shadow for each in sample], verdicts),
    )

    def figures(counts: dict[str, Counts]) -> dict[str, Any]:
        judged, wrong = counts["error"]
        rates = {rate: Estimate(**asdict(clustered.rate(each, units, weights))) for rate, each in counts.items()}
        return {"judged": int(judged.sum()), "errors": int((judged & wrong).sum()), **rates}

    differences = {
        f"{rate}_difference": Estimate(**asdict(clustered.difference(shadow[rate], live[rate], units, weights)))
        for rate in live
    }
    return figures(live), figures(shadow), differences


def _counts(said: list[Said], verdicts: list[str | None]) -> dict[str, Counts]:
    confident = np.array([each.confident for each in said], bool)
    has_verdict = np.array([verdict is not None for verdict in verdicts], bool)
    wrong = np.array([each.label != verdict for each, verdict in zip(said, verdicts, strict=True)], bool)
    return {
        "share_answered": Counts(np.ones_like(confident), confident),
        "error": Counts(confident & has_verdict, wrong),
        "forced_error": Counts(has_verdict, wrong),
    }
