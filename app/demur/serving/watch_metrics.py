"""The watch, as Prometheus sees it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.schema import BROKEN_PROMISE, UNLISTED_SOURCE
from demur.serving.oversight import Oversight
from demur.serving.registry import Registry
from demur.serving.watch_report import model_audits, source_reports

if TYPE_CHECKING:
    from demur.serving.auditor import Auditor

BY_SOURCE, BY_PROMISE = ["model", "source"], ["model", "promise"]
GAUGES = {
    "suspended": ("1 while the audit has suspended the model.", ["model"]),
    "replica_behind": ("1 while this replica serves a version that a reload has replaced.", ["model"]),
    "source_drifted": ("1 while a source has lost its guarantee to drift, or to its own audit.", BY_SOURCE),
    "source_broken": ("1 while a source's own audit shows a promise broken.", BY_SOURCE),
    "source_unlisted": ("1 while a source that --sources does not name is sending images.", BY_SOURCE),
    "drift_evidence": ("Evidence for drift. 1 raises the alarm.", BY_SOURCE),
    "label_mix_changed": ("1 while a source's mix of labels is not the calibrated one.", BY_SOURCE),
    "audit_limit": ("The rate that is promised.", BY_PROMISE),
    "audit_error_low": ("The lower bound on the rate.", BY_PROMISE),
    "audit_error_high": ("The upper bound, with each unresolved image as an error.", BY_PROMISE),
    "audit_evidence": ("Evidence that the promise is broken. 1 suspends the model.", BY_PROMISE),
    "audit_verdicts": ("Verdicts that bear on the promise.", BY_PROMISE),
}


class WatchCollector(Collector):
    """It is read afresh at each scrape, so no stale series stays."""

    def __init__(self, registry: Registry, oversight: Oversight, auditor: "Auditor | None") -> None:
        self.registry, self.oversight, self.auditor = registry, oversight, auditor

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
            for source in source_reports(model, self.oversight, self.auditor):
                report(
                    model.name,
                    source.source,
                    source_drifted=source.source in self.oversight.standing.withdrawn(model),
                    source_broken=source.cause == BROKEN_PROMISE,
                    source_unlisted=source.cause == UNLISTED_SOURCE,
                    drift_evidence=source.evidence,
                    label_mix_changed=source.label_mix_changed,
                )
            of_images, of_cases = model_audits(model, self.oversight, self.auditor)
            promises = [("", each) for each in of_images.promises] if of_images else []
            promises += [("case_", each) for each in of_cases.promises] if of_cases else []
            for prefix, promise in promises:
                report(
                    model.name,
                    prefix + (promise.kind if promise.label is None else f"{promise.kind}:{promise.label}"),
                    audit_limit=promise.limit,
                    audit_error_low=promise.low,
                    audit_error_high=promise.high,
                    audit_evidence=promise.evidence,
                    audit_verdicts=promise.judged,
                )
        return gauges.values()
