"""What is known about whether a model's guarantee holds: as a report, and as Prometheus sees it."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.arrays import Floats
from demur.predictor import Predictor
from demur.schema import ModelId, ModelInfo, WatchStatus
from demur.schema.watch import SourceReport, WatchReport
from demur.serving.oversight import Oversight
from demur.serving.registry import Registry
from demur.watch.drift import Source
from demur.watch.tally import Tally

EVENTS_SHOWN = 100
BY_SOURCE, BY_PROMISE = ["model", "source"], ["model", "promise"]
GAUGES = {
    "suspended": ("1 while the audit has suspended the model.", ["model"]),
    "replica_behind": ("1 while this replica serves a version that a reload has replaced.", ["model"]),
    "source_drifted": ("1 while a source has lost its guarantee to drift.", BY_SOURCE),
    "drift_evidence": ("Evidence for drift. 1 raises the alarm.", BY_SOURCE),
    "label_mix_changed": ("1 while a source's mix of labels is not the calibrated one.", BY_SOURCE),
    "audit_limit": ("The rate that is promised.", BY_PROMISE),
    "audit_error_low": ("The lower bound on the rate.", BY_PROMISE),
    "audit_error_high": ("The upper bound, with each unresolved image as an error.", BY_PROMISE),
    "audit_evidence": ("Evidence that the promise is broken. 1 suspends the model.", BY_PROMISE),
    "audit_verdicts": ("Verdicts that bear on the promise.", BY_PROMISE),
}


def watch_report(predictor: Predictor, oversight: Oversight) -> WatchReport:
    oversight.refresh()
    model, audit = predictor.info, oversight.audit(predictor)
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
        sources=source_reports(model, oversight, audit.tally if audit else None),
        audit=audit.report if audit else None,
        replaced=oversight.is_behind(model),
        events=[event for event in standing.events if event.model == model.name][-EVENTS_SHOWN:],
    )


def source_reports(model: ModelInfo, oversight: Oversight, tally: Tally | None = None) -> list[SourceReport]:
    """Sources that only another replica has seen, or this one before a restart, come from the database."""
    watch, drifted = oversight.watch_of(model), oversight.standing.drifted(model)
    verdicts = tally.verdicts_by_source if tally else Counter()
    errors = tally.errors_by_source if tally else Counter()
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


class WatchCollector(Collector):
    """It is read afresh at each scrape, so no stale series stays."""

    def __init__(self, registry: Registry, oversight: Oversight) -> None:
        self.registry, self.oversight = registry, oversight

    def collect(self) -> Iterable[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"demur_{name}", about, labels=labels) for name, (about, labels) in GAUGES.items()
        }

        def report(*labels: str, **values: float) -> None:
            for name, value in values.items():
                gauges[name].add_metric(labels, value)

        for predictor in self.registry:
            model = predictor.info
            report(model.name, suspended=self.oversight.standing.is_suspended(model))
            report(model.name, replica_behind=self.oversight.is_behind(model))
            for source in source_reports(model, self.oversight):
                report(
                    model.name,
                    source.source,
                    source_drifted=source.source in self.oversight.standing.drifted(model),
                    drift_evidence=source.evidence,
                    label_mix_changed=source.label_mix_changed,
                )
            audit = self.oversight.audits.get(model.name)
            for promise in audit.promises if audit else []:
                report(
                    model.name,
                    promise.kind if promise.label is None else f"{promise.kind}:{promise.label}",
                    audit_limit=promise.limit,
                    audit_error_low=promise.low,
                    audit_error_high=promise.high,
                    audit_evidence=promise.evidence,
                    audit_verdicts=promise.judged,
                )
        return gauges.values()
