"""What Prometheus sees of the watch and the audit. It is read afresh at each scrape, so no stale series stays."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.service.oversight import Oversight
from demur.service.registry import Registry
from demur.service.watch_report import source_reports

BY_SOURCE, BY_PROMISE = ["model", "source"], ["model", "promise"]
GAUGES = {
    "suspended": ("1 while the audit has suspended the model.", ["model"]),
    "source_drifted": ("1 while a source has lost its guarantee to drift.", BY_SOURCE),
    "drift_evidence": ("Evidence for drift. 1 raises the alarm.", BY_SOURCE),
    "label_mix_changed": ("1 while a source's mix of labels is not the calibrated one.", BY_SOURCE),
    "audit_limit": ("The rate that is promised.", BY_PROMISE),
    "audit_error_low": ("The lower bound on the rate.", BY_PROMISE),
    "audit_error_high": ("The upper bound, with each unresolved image as an error.", BY_PROMISE),
    "audit_evidence": ("Evidence that the promise is broken. 1 suspends the model.", BY_PROMISE),
    "audit_verdicts": ("Verdicts that bear on the promise.", BY_PROMISE),
}


class WatchCollector(Collector):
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
