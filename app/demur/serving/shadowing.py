"""Run a model's shadow on the live images, once their answers are on record. No live answer ever waits for it."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque

from demur.decision import Decision
from demur.errors import DatabaseError, first_line
from demur.predictor import Predictor
from demur.review import shadows
from demur.review.database import Database
from demur.review.shadows import Answer, Run, Said
from demur.serving.admission import Admission
from demur.serving.metrics import Metrics
from demur.serving.registry import Registry
from demur.serving.settings import MIB
from demur.serving.shadow_process import ShadowProcess
from demur.spelling import spelt_as
from demur.watch.lineage import has_spent

log = logging.getLogger(__name__)

MAX_WAITING, MAX_WAITING_BYTES, BATCH_SIZE = 512, 64 * MIB, 4
PAUSE_SECONDS, RETRY_SECONDS, CLOSING_SECONDS = 0.03, 5, 5
STORING_SECONDS, LATEST_STORING_SECONDS = 1, 10  # seldom, since writers take turns


class Shadowing:
    """For one name, on a thread of its own."""

    def __init__(
        self, name: str, registry: Registry, database: Database, metrics: Metrics, admission: Admission
    ) -> None:
        self.name = name
        self.fault: str | None = None  # why it is not running
        self._registry, self._database, self._admission = registry, database, admission
        self._counters = {each: metrics.shadow_images.labels(name, each) for each in ("seen", "skipped")}
        self._process = ShadowProcess(admission.settings)
        self._waiting: deque[tuple[Run, Decision]] = deque()
        self._waiting_bytes = 0
        self._skipped: Counter[Run] = Counter()  # these two are not yet stored
        self._answers: dict[Run, list[Answer]] = defaultdict(list)
        self._lock = threading.Lock()  # never held over anything slow
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="shadow", daemon=True)
        self._try_a_batch()  # an empty one, which warms it up before any live image comes
        self._thread.start()

    def offer(self, decision: Decision) -> None:
        """Whether it is skipped depends only on what waits already, never on the image: not even on its size."""
        live, shadow = decision.prediction.model, self._registry.shadows[self.name].info
        if live.version == shadow.version:  # it was answered just before a promotion
            return
        run = Run(self.name, live.version, shadow.version)
        with self._lock:
            has_room = len(self._waiting) < MAX_WAITING and self._waiting_bytes < MAX_WAITING_BYTES
            if has_room:
                self._waiting.append((run, decision))
                self._waiting_bytes += len(decision.upload.content)
        if not has_room:
            self._skip([(run, decision)])

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)
        self._process.interrupt()
        self._thread.join(CLOSING_SECONDS)  # if it was waiting for that process, it can now store its counts

    def _work(self) -> None:
        """It begins things only while no live image is in hand. Idle priority alone still shares caches and quotas."""
        stored_at, retry_at = time.monotonic(), 0.0
        while not self._closing.is_set():
            now, is_quiet = time.monotonic(), self._admission.images == 0
            if now > stored_at + (STORING_SECONDS if is_quiet else LATEST_STORING_SECONDS):
                self._store()
                stored_at = now
            elif is_quiet and self._waiting and now >= retry_at:
                self._try_a_batch()
                retry_at = time.monotonic() + RETRY_SECONDS if self.fault else 0
            else:
                self._closing.wait(PAUSE_SECONDS)
        self._skip(self._take(MAX_WAITING))
        self._store()
        self._process.stop()

    def _try_a_batch(self) -> None:
        shadow, batch = self._registry.shadows[self.name], self._take(BATCH_SIZE)
        self._skip([(run, decision) for run, decision in batch if run.shadow_version != shadow.info.version])
        batch = [(run, decision) for run, decision in batch if run.shadow_version == shadow.info.version]
        try:
            self._process.load(shadow)
            said = self._process.answer([decision.upload for _, decision in batch]) if batch else []
        except Exception as error:  # whatever it is, the live model serves on
            self._skip(batch)
            if self.fault is None:
                log.warning("The shadow of %s has stopped, and will be tried again: %s", self.name, first_line(error))
            self.fault = first_line(error)
            return
        self.fault = None
        live = self._registry.get(self.name)
        for (run, decision), of_the_shadow in zip(batch, said, strict=True):
            self._answers[run].append(_answer(decision, of_the_shadow, live, shadow))
        self._counters["seen"].inc(len(batch))

    def _take(self, most: int) -> list[tuple[Run, Decision]]:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._waiting_bytes -= sum(len(decision.upload.content) for _, decision in taken)
        return taken

    def _skip(self, images: list[tuple[Run, Decision]]) -> None:
        with self._lock:
            self._skipped.update(run for run, _ in images)
        self._counters["skipped"].inc(len(images))

    def _store(self) -> None:
        with self._lock:
            skipped, self._skipped = self._skipped, Counter()
        if not (skipped or self._answers):
            return
        try:
            with self._database.writing() as connection:
                for run in {*skipped, *self._answers}:
                    shadows.store(connection, run, self._answers.get(run, []), skipped[run])
        except DatabaseError:  # which the live side reports. A commit in doubt must not be made twice.
            skipped.update({run: len(answers) for run, answers in self._answers.items()})
            with self._lock:
                self._skipped += skipped
        self._answers.clear()


def _answer(decision: Decision, said: Said, live: Predictor, shadow: Predictor) -> Answer:
    """Readers give the live model's labels, so the shadow's are spelt as those."""
    of_the_shadow = said._replace(label=said.label and spelt_as(said.label, live.info.labels))
    made_either = any(has_spent(model.spent, decision.image_sha256) for model in (live, shadow))
    is_evidence = decision.audited and not made_either
    return Answer(decision.id, is_evidence, Said(decision.opinion, decision.confident), of_the_shadow)
