"""Have the last word on each prediction: a guarantee goes out only while nothing speaks against it."""

import logging
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from demur.decision import Decision, Upload
from demur.errors import ConflictError
from demur.predictor import Predictor
from demur.schema import ODD_CASE, ModelId, ModelInfo, Reason, Watch
from demur.schema.watch import AuditReport, Event, EventKind
from demur.serving.settings import Settings
from demur.serving.work import Opinion
from demur.watch.audit import Audit
from demur.watch.drift import DriftWatch
from demur.watch.standing import Standing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """A decision, before the watch has had its say."""

    upload: Upload
    image_sha256: str
    opinion: Opinion


@dataclass(frozen=True)
class Undecided:
    """A file of a case that got no decision."""

    model: ModelId
    upload: Upload
    reason: str


class Oversight:
    """Keeps its events in memory. `Reviewed` keeps them in the database, and adds the audit."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.standing = settings, Standing()
        self.audits: dict[str, AuditReport | None] = {}  # the latest, by model
        self.own_reloads: dict[str, Event] = {}  # the latest that was asked of this replica, by model
        self.replaced: set[tuple[str, str]] = set()  # by a reload on any replica, as (model, version)
        self._watches: dict[tuple[str, str], DriftWatch] = {}
        self._lock = threading.RLock()

    def watch(self, predictor: Predictor) -> None:
        """A version that has served before keeps its evidence, so a reload clears nothing."""
        if predictor.reference:
            key = predictor.name, predictor.info.version
            self._watches.setdefault(key, DriftWatch(predictor.reference, self.settings.max_sources))

    def watch_of(self, model: ModelId) -> DriftWatch | None:
        return self._watches.get((model.name, model.version))

    def is_behind(self, model: ModelId) -> bool:
        """Whether a reload elsewhere has replaced it. After one here, it only finishes the requests that it had."""
        if (model.name, model.version) not in self.replaced:
            return False
        return self.standing.latest_reload.get(model.name) != self.own_reloads.get(model.name)

    def as_served(self, model: ModelInfo) -> ModelInfo:
        is_withheld = self.standing.is_suspended(model) or self.is_behind(model)
        return model.model_copy(update={"guarantee": None}) if is_withheld else model

    def settle(self, requests: Sequence[Sequence[Draft]]) -> list[list[Decision] | Exception]:
        """For each request, all of its decisions or why it gets none."""
        return [[self._decide(draft, self.record) for draft in drafts] for drafts in requests]

    def note_refusals(self, refused: Sequence[Undecided]) -> None:
        """Only a database keeps cases."""

    def forget_case(self, case: str) -> None:
        """It is erased, and its id may be used again."""
        with self._lock:
            for watch in self._watches.values():
                watch.forget_case(case)

    def record(self, event: Event) -> None:
        with self._lock:
            self._adopt([*self.standing.events, event])

    def reset(self, model: ModelId, source: str, operator: str, reason: str) -> None:
        self.refresh()
        if source not in self.standing.drifted(model):
            raise ConflictError(f"The source {source!r} has not drifted under this version of {model.name}.")
        self.record(event_for(model, "reset", source=source, by=operator, reason=reason))

    def resume(self, model: ModelId, operator: str, reason: str) -> None:
        self.refresh()
        if not self.standing.is_suspended(model):
            raise ConflictError(f"{model.name} is not suspended.")
        self.record(event_for(model, "resumed", by=operator, reason=reason))

    def note_reload(self, model: ModelId, operator: str) -> None:
        event = self.own_reloads[model.name] = event_for(model, "reloaded", by=operator)
        self.record(event)

    def refresh(self) -> None:
        """Learn what other replicas have recorded."""

    def audit(self, predictor: Predictor) -> Audit | None:
        return None

    def _audit_chance(self, draft: Draft) -> float | None:
        """None unless the image is drawn."""
        return None

    def _adopt(self, events: list[Event]) -> None:
        with self._lock:
            known = set(self.standing.events)
            for event in events:
                watch = self._watches.get((event.model, event.version))
                if event not in known and event.kind == "reset" and watch and event.source:
                    watch.reset(event.source)
            self.standing = Standing(events)

    def _decide(self, draft: Draft, record: Callable[[Event], None]) -> Decision:
        own, decision_id = draft.opinion.prediction, uuid.uuid4().hex
        watch = self._watch_over(draft, record)
        changes: dict[str, object] = {"decision_id": decision_id, "watch": watch}
        if self.is_behind(own.model):
            changes["guarantee"] = None
        if watch and watch.status != "ok":
            changes["guarantee"] = None
            if watch.status == "suspended" or watch.cause == ODD_CASE or self.settings.on_drift == "abstain":
                reasons: list[Reason] = [*own.reasons, watch.status]
                changes |= {"abstain": True, "reasons": reasons}
        return Decision(
            id=decision_id,
            prediction=own.model_copy(update=changes),
            upload=draft.upload,
            image_sha256=draft.image_sha256,
            confident=not own.abstain,
            covered_by_certificate=own.guarantee is not None,
            audit_chance=self._audit_chance(draft),
            suspicion=draft.opinion.suspicion,
        )

    def _watch_over(self, draft: Draft, record: Callable[[Event], None]) -> Watch | None:
        upload, opinion = draft.upload, draft.opinion
        model = opinion.prediction.model
        watch = self.watch_of(model)
        if watch is None or opinion.signs is None:
            recorded = self.standing.status(model, upload.source)  # perhaps by a replica that does watch
            return None if recorded == "ok" else Watch(status=recorded)
        with self._lock:
            drifted = self.standing.drifted(model)
            source = watch.name_for(upload.source, drifted)
            image = draft.image_sha256, upload.frame or 0
            alarm = watch.observe(source, upload.case, image, opinion.signs, opinion.label)
            odd_sign = watch.odd_sign(source, upload.case)
        if alarm and source not in drifted:
            log.warning("The source %r of %s has drifted: %s. Its guarantee is withdrawn.", source, model.name, alarm)
            record(event_for(model, "drifted", source=source, reason=alarm))
        status = self.standing.status(model, source)
        if odd_sign and status != "suspended":
            return Watch(status="drifted", cause=ODD_CASE, sign=odd_sign)
        return Watch(status=status)


def event_for(
    model: ModelId, kind: EventKind, *, source: str | None = None, by: str | None = None, reason: str = ""
) -> Event:
    return Event(
        time=datetime.now(UTC), kind=kind, model=model.name, version=model.version, source=source, by=by, reason=reason
    )
