"""An upload's way to a decision: admit, decode, assess, watch, record. The event loop only passes it along."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, TextIO, TypeVar

from demur.decision import NOT_DECIDED, Decision, Upload
from demur.errors import DatabaseError, DatabaseFullError, DeadlineError, ImageError, InferenceError, SingleFrameError
from demur.images.decoding import Job
from demur.images.display import ForDisplay, as_png
from demur.images.preprocessing import unpack
from demur.images.reading import SMALL_BYTES, may_be_small, read_if_small
from demur.predictor import Predictor
from demur.processes import return_freed_memory
from demur.serving.admission import Admission, Ticket
from demur.serving.health import Health
from demur.serving.lanes import Lanes
from demur.serving.metrics import Metrics, WorkerCollector
from demur.serving.oversight import Draft, Oversight, Undecided
from demur.serving.recorder import Recorder
from demur.serving.registry import Registry, load_predictors, load_shadows
from demur.serving.settings import Settings
from demur.serving.watch_metrics import WatchCollector
from demur.serving.work import Assignment
from demur.serving.workers import Workers

if TYPE_CHECKING:
    from demur.serving.auditor import Auditor
    from demur.serving.shadowing import Shadowing

STUCK_SECONDS = 60
HELD_UP_SECONDS, HUNG_SECONDS = 1, 10  # in the database, which takes milliseconds
MAX_FRAME = 2**31  # no file has more, and the database could not store every number
NO_ANSWER = "The review database does not answer."

Result = TypeVar("Result")


class Core:
    """Making one loads the models, opens the database and starts the workers. Await it on one event loop only.

    `predictors` stand in for the models that the settings name. `decision_log` takes a line for each decision.
    """

    def __init__(
        self,
        settings: Settings,
        predictors: list[Predictor] | None = None,
        *,
        metrics: Metrics | None = None,
        decision_log: TextIO | None = None,
    ) -> None:
        self.settings, self.metrics = settings, metrics or Metrics()
        self.admission = Admission(settings, self.metrics)
        self.health = Health()
        self.auditor: Auditor | None = None  # with a database
        self.shadowings: dict[str, Shadowing] = {}
        self._stuck_seconds = max(STUCK_SECONDS, 2 * settings.request_timeout_seconds)
        return_freed_memory()
        predictors = predictors or load_predictors(settings)
        shadows = load_shadows({predictor.name: predictor for predictor in predictors}, settings)
        on_a_gpu = any("cuda" in predictor.sampler.engine.name for predictor in predictors)
        with ExitStack() as stack:
            self.workers = Workers(settings, self.metrics, on_a_gpu=on_a_gpu, stuck_seconds=self._stuck_seconds)
            stack.callback(self.workers.close)
            self._open_models(predictors, shadows, stack)
            self.lanes = Lanes(settings)
            stack.callback(self.lanes.close)
            self.recorder = Recorder(self.oversight, self.metrics, self.health, decision_log, self._offer_to_shadow)
            stack.callback(self.recorder.batcher.close)
            if settings.database is not None:
                self.metrics.offer("database_up", "Whether decisions can be stored.", lambda: not self.database_fault)
            self.close = stack.pop_all().close

    async def submit(self, upload: Upload) -> Decision:
        """Once this returns, the decision is on record. Cancelling it drops whatever work has not begun."""
        [decision] = await self.submit_all([upload])
        return decision

    async def submit_all(self, uploads: Sequence[Upload], ticket: Ticket | None = None) -> list[Decision]:
        """All are decided, or none is. Each keeps the model that it began with, whatever is reloaded meanwhile.

        A door that had to be admitted before it read the uploads passes its `ticket`.
        """
        predictors = {upload.model: self.registry.get(upload.model) for upload in uploads}
        faults: dict[int, Exception] = {}  # by place
        try:
            with nullcontext(ticket) if ticket else self.admission.ticket() as ticket:
                return await self._decide_all(predictors, uploads, ticket, faults)
        except (ImageError, InferenceError, DeadlineError, DatabaseFullError):
            # Or their cases would look whole. The door of an arrival knows better whether it will come again.
            refused = [
                _refusal(predictors[upload.model], upload, faults.get(place))
                for place, upload in enumerate(uploads)
                if upload.case is not None and upload.arrival is None
            ]
            if refused:
                await asyncio.to_thread(self.oversight.note_refusals, refused)
            raise

    async def preview(self, upload: Upload) -> bytes:
        """The image as its model sees it. One that gets a mask keeps its shape, so that the mask fits it."""
        predictor = self.registry.get(upload.model)
        job = _job(predictor, upload)
        if predictor.task.draws_pixels:
            job = replace(job, preprocessing=ForDisplay.like(job.preprocessing))
        return await self.picture(job)

    async def picture(self, job: Job) -> bytes:
        """A file's pixels as a PNG. Nothing is decided or kept."""
        deadline = time.monotonic() + self.settings.request_timeout_seconds
        async with self._until(deadline):
            decoded = await asyncio.to_thread(read_if_small, job) or await self.lanes.read(job, deadline)
            return await asyncio.to_thread(as_png, unpack(decoded.pixels))

    @property
    def fault(self) -> str | None:
        """What only a restart can mend. That is never the database."""
        recorder = self.recorder
        is_blocked = recorder.in_the_log.seconds >= self._stuck_seconds / 2
        if is_blocked or recorder.log_has_failed or recorder.batcher.has_failed:
            return "Decisions cannot be recorded: the decision log is blocked, closed or full."
        return self.workers.fault

    @property
    def database_fault(self) -> DatabaseError | None:
        """Why no decision can be stored at present."""
        return DatabaseError(NO_ANSWER) if self._database_has_taken(HUNG_SECONDS) else self.health.error

    def _database_has_taken(self, seconds: float) -> bool:
        return self.settings.database is not None and self.recorder.in_the_database.seconds > seconds

    async def _decide_all(
        self,
        predictors: dict[str | None, Predictor],
        uploads: Sequence[Upload],
        ticket: Ticket,
        faults: dict[int, Exception],
    ) -> list[Decision]:
        """`faults` takes the error of each upload that is itself to blame."""

        async def draft(place: int, upload: Upload) -> Draft:
            try:
                return await self._draft(predictors[upload.model], upload, ticket.deadline)
            except (ImageError, InferenceError) as error:
                faults[place] = error
                raise

        self.admission.extend(ticket, images=len(uploads), size=sum(len(upload.content) for upload in uploads))
        drafts: list[Draft] = []
        try:
            async with self._until(ticket.deadline):
                drafts = await _all_of([draft(place, upload) for place, upload in enumerate(uploads)])
                return await self.recorder.record(drafts)
        except DeadlineError:
            if drafts and self._database_has_taken(HELD_UP_SECONDS):
                self.health.fail(error := DatabaseError(NO_ANSWER), drafts)
                raise error from None
            raise

    async def _draft(self, predictor: Predictor, upload: Upload, deadline: float) -> Draft:
        job = _job(predictor, upload)
        assignment = Assignment(job, upload.frame, upload.top_k, upload.draws, upload.request_id)
        opinion = None
        if may_be_small(upload.content):  # the usual way: one worker decodes it and runs the model
            opinion = await self.workers.assess_file(predictor, assignment)
        if opinion is None:
            with self.metrics.decode_seconds.time():
                decoded = await self.lanes.read(job, deadline)
            opinion = await self.workers.assess_decoded(predictor, assignment, decoded)
        return Draft(upload, await _sha256(upload.content), opinion)

    @asynccontextmanager
    async def _until(self, deadline: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                yield
        except TimeoutError:
            seconds = self.settings.request_timeout_seconds
            raise DeadlineError(
                f"No answer within {seconds:g} s. Try again, or raise DEMUR_REQUEST_TIMEOUT_SECONDS."
            ) from None

    def _open_models(self, predictors: list[Predictor], shadows: dict[str, Predictor], stack: ExitStack) -> None:
        """The database's modules are imported only where there is one, since that slows the start."""
        if self.settings.database is None:
            self.oversight = Oversight(self.settings)
            self.registry = Registry(predictors, self.settings, self._welcome, self.metrics.announce)
        else:
            from demur.review.opening import open_database
            from demur.serving import auditor, keeper, promotion, reviewed, shadowing

            database = open_database(self.settings.database.get_secret_value())
            stack.callback(database.close)
            self.oversight = reviewed.Reviewed(self.settings, database)
            self.auditor = auditor.Auditor(self.oversight)
            promoted = promotion.resume_promotions(self.oversight, predictors, shadows)
            self.registry = Registry(predictors, self.settings, self._welcome, self.metrics.announce, shadows, promoted)
            if not database.is_for_replicas:  # among replicas, one that lacks the promoted version only lags
                promotion.record_changed_flags(self.oversight, self.registry)
            for shadow in self.registry.shadows.values():
                self.auditor.welcome_shadow(shadow.info)
            stack.callback(keeper.Keeper(self.oversight, self.auditor, self.registry, self.metrics, self.health).close)
            for name in shadows:
                self.shadowings[name] = shadowing.Shadowing(name, self.registry, database, self.metrics, self.admission)
                stack.callback(self.shadowings[name].close)

        of_the_watch = WatchCollector(self.registry, self.oversight, self.auditor)
        for collector in of_the_watch, WorkerCollector(self.workers.processes):
            self.metrics.registry.register(collector)
            stack.callback(self.metrics.registry.unregister, collector)

    def _welcome(self, predictor: Predictor) -> None:
        self.workers.load(predictor)
        self.oversight.watch(predictor)
        if self.auditor:
            self.auditor.welcome(predictor)

    def _offer_to_shadow(self, decision: Decision) -> None:
        if shadowing := self.shadowings.get(decision.prediction.model.name):
            shadowing.offer(decision)


def _job(predictor: Predictor, upload: Upload) -> Job:
    return Job(upload.content, predictor.manifest.preprocessing, upload.frame, predictor.max_pixels)


def _refusal(predictor: Predictor, upload: Upload, fault: Exception | None) -> Undecided:
    if isinstance(fault, SingleFrameError) or (upload.frame or 0) > MAX_FRAME:  # there is no such frame
        upload = replace(upload, frame=None)
    return Undecided(predictor.info, upload, str(fault) if fault else NOT_DECIDED)


async def _sha256(content: bytes) -> str:
    is_quick = len(content) <= SMALL_BYTES
    return (hashlib.sha256(content) if is_quick else await asyncio.to_thread(hashlib.sha256, content)).hexdigest()


async def _all_of(steps: Sequence[Awaitable[Result]]) -> list[Result]:
    """The first failure ends the others."""
    if len(steps) == 1:  # as nearly always, and it needs no task
        return [await steps[0]]
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
