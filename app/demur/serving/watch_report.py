"""What is known about whether a model's guarantee holds."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from demur.arrays import Floats
from demur.predictor import Predictor
from demur.schema import ModelId, ModelInfo, WatchStatus
from demur.schema.watch import AuditReport, SourceReport, WatchReport
from demur.serving.oversight import Oversight
from demur.watch.source import Source

if TYPE_CHECKING:  # it needs the database's modules, which slow a start
    from demur.serving.auditor import Auditor

EVENTS_SHOWN = 100


def watch_report(
    predictor: Predictor, oversight: Oversight, auditor: "Auditor | None", shadow: Predictor | None = None
) -> WatchReport:
    oversight.refresh()
    if auditor:
        auditor.audit(predictor, with_course=True)
    model, standing, watch = predictor.info, oversight.standing, oversight.watch_of(predictor.info)
    sources, (audit, case_audit) = source_reports(model, oversight, auditor), model_audits(model, oversight, auditor)
    status: WatchStatus | None = "ok" if watch or audit else None
    if standing.is_suspended(model):
        status = "suspended"
    elif any(source.status == "drifted" for source in sources):
        status = "drifted"
    return WatchReport(
        time=datetime.now(UTC),
        model=ModelId(name=model.name, version=model.version),
        guarantee=model.guarantee,
        status=status,
        watches_drift=watch is not None,
        expected_label_mix=_by_label(model, watch.reference.label_mix) if watch else {},
        sources=sources,
        audit=audit,
        case_audit=case_audit,
        backlog=auditor.backlog(model) if auditor else None,
        shadow=ModelId(name=shadow.name, version=shadow.info.version) if shadow else None,
        replaced=oversight.is_behind(model),
        events=[event for event in standing.events if event.model == model.name][-EVENTS_SHOWN:],
    )


def model_audits(
    model: ModelInfo, oversight: Oversight, auditor: "Auditor | None"
) -> tuple[AuditReport | None, AuditReport | None]:
    """Of images, and of the calls on cases, as they last stood."""
    ledger, rate = auditor.latest(model) if auditor else None, oversight.settings.audit_rate
    if ledger is None:
        return None, None
    return ledger.pooled.report(rate), ledger.calls.report(rate) if ledger.calls else None


def source_reports(model: ModelInfo, oversight: Oversight, auditor: "Auditor | None") -> list[SourceReport]:
    """Sources that only another replica has seen come from the database."""
    watch, drifted = oversight.watch_of(model), oversight.standing.withdrawn(model)
    ledger = auditor.latest(model) if auditor else None
    own_audits, probations = (ledger.of_sources, ledger.probations) if ledger else ({}, {})
    seen = dict(watch.sources) if watch else {}
    unlisted = oversight.unlisted_sources(model) if model.guarantee else {}
    most_audited = sorted(own_audits, key=lambda name: -own_audits[name].state.images)[: oversight.settings.max_sources]

    def report(name: str) -> SourceReport:
        source, status, withdrawal = seen.get(name) or Source(), oversight.status_of(model, name), drifted.get(name)
        alarm = withdrawal if withdrawal and withdrawal.cause is None else None
        mix, mix_changed = watch.label_mix(source) if watch and source.labels else (None, False)
        rate = auditor.rate_for(model, name) if auditor else 0
        audit = own_audits[name].report(rate) if name in own_audits else None
        of_errors = [each for each in audit.promises if each.kind == "error"] if audit else []
        return SourceReport(
            source=name,
            status=status.status,
            images=unlisted.get(name, source.images),
            cases=source.by_case.observations,
            evidence=1 if alarm else min(1, source.strongest.evidence),
            strongest_sign=alarm.reason if alarm else source.strongest.strongest_sign,
            label_mix={} if mix is None else _by_label(model, mix),
            label_mix_changed=mix_changed,
            audit_verdicts=sum(each.judged for each in of_errors),
            audit_errors=sum(each.errors for each in of_errors),
            cause=status.cause,
            withdrawal=withdrawal,
            audit=audit,
            probation=probations[name].report(rate) if alarm and name in probations else None,
        )

    listed = oversight.settings.sources if model.guarantee else []
    return [report(name) for name in sorted({*listed, *seen, *filter(None, drifted), *most_audited, *unlisted})]


def _by_label(model: ModelInfo, shares: Floats) -> dict[str, float]:
    return {label: round(share, 4) for label, share in zip(model.labels, shares.tolist(), strict=True) if share}
