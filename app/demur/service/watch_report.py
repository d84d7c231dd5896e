"""Put together what is known about whether a model's guarantee holds."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from demur.predictor import Predictor
from demur.schema import ModelId, ModelInfo, WatchStatus
from demur.schema.watch import SourceReport, WatchReport
from demur.service.oversight import Oversight
from demur.triage.policy import Floats
from demur.watch.audit import Drawn
from demur.watch.drift import Source

EVENTS_SHOWN = 100


def watch_report(predictor: Predictor, oversight: Oversight) -> WatchReport:
    oversight.refresh()
    model, (audit, sample) = predictor.info, oversight.audit(predictor)
    standing, watch = oversight.standing, oversight.watch_of(model)
    status: WatchStatus | None = "ok" if watch or audit else None
    if standing.is_suspended(model):
        status = "suspended"
    elif standing.drifted(model):
        status = "drifted"
    return WatchReport(
        time=datetime.now(UTC),
        model=ModelId(name=model.name, version=model.version),
        guarantee=model.guarantee,
        status=status,
        watches_drift=watch is not None,
        expected_label_mix=_by_label(model, watch.reference.label_mix) if watch else {},
        sources=source_reports(model, oversight, sample),
        audit=audit,
        events=[event for event in standing.events if event.model == model.name][-EVENTS_SHOWN:],
    )


def source_reports(model: ModelInfo, oversight: Oversight, sample: Sequence[Drawn] = ()) -> list[SourceReport]:
    """Sources that only another replica has seen, or this one before a restart, come from the database."""
    watch, drifted = oversight.watch_of(model), oversight.standing.drifted(model)
    judged = [each for each in sample if each.confident and each.verdict is not None]
    verdicts = Counter(each.source for each in judged)
    errors = Counter(each.source for each in judged if each.verdict != each.label)
    seen = dict(watch.sources) if watch else {}
    audited = [source for source, _ in verdicts.most_common(oversight.settings.max_sources)]

    def report(name: str) -> SourceReport:
        source = seen.get(name) or Source()
        mix, mix_changed = watch.label_mix(source) if watch and source.labels else (None, False)
        return SourceReport(
            source=name,
            status=oversight.standing.status(model, name),
            images=source.images,
            cases=source.by_case.observations,
            evidence=1 if name in drifted else source.strongest.evidence,
            strongest_sign=drifted[name].reason if name in drifted else source.strongest.strongest_sign,
            label_mix={} if mix is None else _by_label(model, mix),
            label_mix_changed=mix_changed,
            audit_verdicts=verdicts[name],
            audit_errors=errors[name],
        )

    return [report(name) for name in sorted({*seen, *filter(None, drifted), *audited})]


def _by_label(model: ModelInfo, shares: Floats) -> dict[str, float]:
    return {label: round(share, 4) for label, share in zip(model.labels, shares.tolist(), strict=True) if share}
