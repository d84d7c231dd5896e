"""Have the last word on each prediction: a guarantee goes out only while nothing speaks against it."""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from demur.decision import NOT_DECIDED, Decision, Draw, Upload
from demur.errors import ConflictError
from demur.predictor import Predictor
from demur.schema import BROKEN_PROMISE, ODD_CASE, UNLISTED_SOURCE, ModelId, ModelInfo, Watch
from demur.schema.watch import Event, EventKind
from demur.serving.renewal import carried_over, lineage_of
from demur.serving.settings import Settings
from demur.serving.work import Opinion
from demur.watch.chances import Traffic
from demur.watch.drift import DriftWatch
from demur.watch.lineage import Lineage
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
    """A file of a case, or an arrival, that got no decision."""

    model: ModelId
    upload: Upload
    reason: str

    @property
    def may_come_again(self) -> bool:
        return self.reason == NOT_DECIDED


class Overseen(NamedTuple):
    """What the watch makes of an image."""

    source: str  # under which it is watched
    watch: Watch | None
    is_withheld: bool  # it goes to a person, whatever the model says


class Oversight:
    """Keeps its events in memory. `Reviewed` keeps them in the database, and adds the audit."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.standing = settings, Standing()
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)  # by model
        self.own_reloads: dict[str, Event] = {}  # the latest that was asked of this replica, by model
        self.replaced: set[tuple[str, str]] = set()  # by a reload on any replica, as (model, version)
        self._watches: dict[tuple[str, str], DriftWatch] = {}
        self._lineages: dict[tuple[str, str], Lineage] = {}
        self._lock = threading.RLock()

    def watch(self, predictor: Predictor) -> None:
        """A version that has served before keeps its evidence, so a reload clears nothing."""
        self._start_watching(predictor)
        if predictor.certificate:
            for event in carried_over(predictor, self._lineages, self.standing):
                self.record(event)
            self._lineages.setdefault((predictor.name, predictor.info.version), lineage_of(predictor))

    def watch_of(self, model: ModelId) -> DriftWatch | None:
        return self._watches.get((model.name, model.version))

    def status_of(self, model: ModelId, source: str) -> Watch:
        if self.standing.is_suspended(model):
            return Watch(status="suspended")
        if not self.settings.covers(source):
            return Watch(status="drifted", cause=UNLISTED_SOURCE)
        withdrawal = self.standing.withdrawn(model).get(source)
        return Watch(status="drifted", cause=withdrawal.cause) if withdrawal else Watch(status="ok")

    def unlisted_sources(self, model: ModelId) -> dict[str, int]:
        """How many of the model's latest images each has sent."""
        with self._lock:
            busiest = self.traffic[model.name].counts.most_common()
        return dict([each for each in busiest if not self.settings.covers(each[0])][: self.settings.max_sources])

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
        if not self.settings.covers(source):
            raise ConflictError(f"--sources does not name {source!r}, so no reset gives it a guarantee.")
        if source not in self.standing.withdrawn(model):
            raise ConflictError(f"The source {source!r} has not drifted under this version of {model.name}.")
        self.record(event_for(model, "reset", source=source, by=operator, reason=reason))

    def resume(self, model: ModelId, operator: str, reason: str) -> None:
        self.refresh()
        if not self.standing.is_suspended(model):
            raise ConflictError(f"{model.name} is not suspended.")
        self.record(event_for(model, "resumed", by=operator, reason=reason))

    def note_reload(self, model: ModelId, operator: str, reason: str = "", **details: str) -> None:
        earlier = self.own_reloads.copy()
        self.own_reloads[model.name] = event_for(model, "reloaded", by=operator, reason=reason, **details)
        try:
            self.record(self.own_reloads[model.name])
        except BaseException:
            self.own_reloads = earlier  # it may have been committed all the same, and then this replica must follow
            raise

    def refresh(self) -> None:
        """Learn what other replicas have recorded."""

    def _draw(self, draft: Draft, overseen: Overseen) -> Draw | None:
        """Only a database keeps images to be checked."""
        return None

    def _start_watching(self, predictor: Predictor) -> DriftWatch | None:
        """Returns the watch, if it is new."""
        key = predictor.name, predictor.info.version
        if predictor.reference is None or key in self._watches:
            return None
        self._watches[key] = DriftWatch(predictor.reference, self.settings.max_sources, predictor.source_references)
        return self._watches[key]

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
        source, watch = self._watch_over(draft, record)
        changes: dict[str, object] = {"decision_id": decision_id, "watch": watch}
        if self.is_behind(own.model):
            changes["guarantee"] = None
        answer, is_withheld = own, False
        if watch and watch.status != "ok":
            changes["guarantee"] = None
            is_known_to_be_unsafe = watch.status == "suspended" or watch.cause in (ODD_CASE, BROKEN_PROMISE)
            is_withheld = is_known_to_be_unsafe or self.settings.on_drift == "abstain"
            answer = own.withheld(watch.status) if is_withheld else own
        with self._lock:
            self.traffic[own.model.name].note(source)
        return Decision(
            id=decision_id,
            prediction=answer.model_copy(update=changes),
            upload=draft.upload,
            image_sha256=draft.image_sha256,
            opinion=draft.opinion.text,
            confident=draft.opinion.answers_any,
            covered_by_certificate=own.guarantee is not None,
            draw=self._draw(draft, Overseen(source, watch, is_withheld)),
            suspicion=draft.opinion.suspicion,
        )

    def _watch_over(self, draft: Draft, record: Callable[[Event], None]) -> tuple[str, Watch | None]:
        """The name under which its source is watched, and where that leaves the image."""
        upload, opinion = draft.upload, draft.opinion
        model, watch = opinion.prediction.model, self.watch_of(opinion.prediction.model)
        if watch is None or opinion.signs is None or not self.settings.covers(upload.source):
            recorded = self.status_of(model, upload.source)  # perhaps by a replica that does watch
            has_nothing_to_lose = recorded.cause == UNLISTED_SOURCE and opinion.prediction.guarantee is None
            return upload.source, None if recorded.status == "ok" or has_nothing_to_lose else recorded
        with self._lock:
            drifted = self.standing.withdrawn(model)
            source = upload.source if self.settings.sources else watch.name_for(upload.source, drifted)
            image = draft.image_sha256, upload.frame or 0
            first_alarm = self.standing.first_alarm(model, source)
            began = first_alarm.time.timestamp() if first_alarm else None
            alarm = watch.observe(source, upload.case, image, opinion.signs, opinion.label, first_alarm=began)
            odd_sign = watch.odd_sign(source, upload.case)
        if alarm and source not in drifted:
            log.warning("The source %r of %s has drifted: %s. Its guarantee is withdrawn.", source, model.name, alarm)
            detector = watch.sources[source].strongest
            since = datetime.fromtimestamp(detector.onset, UTC) if detector.onset else None
            record(
                event_for(model, "drifted", source=source, reason=alarm, since=since, at_once=detector.began_at_once)
            )
        status = self.status_of(model, source)
        if odd_sign and status.status != "suspended" and status.cause is None:
            return source, Watch(status="drifted", cause=ODD_CASE, sign=odd_sign)
        return source, status


def event_for(model: ModelId, kind: EventKind, **fields: Any) -> Event:
    return Event(time=datetime.now(UTC), kind=kind, model=model.name, version=model.version, **fields)
