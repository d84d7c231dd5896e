"""No answer leaves before its record. One thread settles whatever is waiting, so a busy server shares each commit."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from demur.decision import Decision
from demur.errors import DatabaseError, RecordError
from demur.serving.batcher import Batcher
from demur.serving.health import Health
from demur.serving.metrics import Metrics
from demur.serving.oversight import Draft, Oversight

LOGGER = "demur.audit"  # takes the lines in an application that gave no stream for them


class Stopwatch:
    """Any thread may ask how long a step has taken so far."""

    def __init__(self) -> None:
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        since = self._since
        return 0 if since is None else time.monotonic() - since

    @contextmanager
    def running(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            yield
        finally:
            self._since = None


class Recorder:
    """Lets the watch have its say, commits to the database if there is one, and writes the decision log."""

    def __init__(
        self,
        oversight: Oversight,
        metrics: Metrics,
        health: Health,
        decision_log: TextIO | None,
        afterwards: Callable[[Decision], None],
    ) -> None:
        self._afterwards = afterwards  # it must be quick, and never raise
        self._oversight, self._metrics, self._health, self._decision_log = oversight, metrics, health, decision_log
        self.batcher: Batcher[list[Draft], list[Decision]] = Batcher([self._record_batch])
        self.log_has_failed = False
        self.in_the_database, self.in_the_log = Stopwatch(), Stopwatch()

    async def record(self, drafts: list[Draft]) -> list[Decision]:
        """All in one transaction."""
        return await self.batcher.submit(drafts)

    def _record_batch(self, requests: list[list[Draft]]) -> Sequence[list[Decision] | Exception]:
        try:
            with self.in_the_database.running():
                outcomes = self._oversight.settle(requests)
            decisions = [decision for made in outcomes if isinstance(made, list) for decision in made]
            with self.in_the_log.running():
                self._write([log_line(decision) for decision in decisions])
        except Exception as error:
            outcomes, decisions = [error] * len(requests), []
        for decision in decisions:
            self._metrics.count(decision)
            self._afterwards(decision)
        for drafts, outcome in zip(requests, outcomes, strict=True):
            if isinstance(outcome, DatabaseError):
                self._health.fail(outcome, drafts)
        return outcomes

    def _write(self, lines: list[str]) -> None:
        """Past the levels and filters of `logging`, which any library can change."""
        if self._decision_log is None:
            for line in lines:
                logging.getLogger(LOGGER).callHandlers(logging.LogRecord(LOGGER, logging.INFO, "", 0, line, (), None))
            return
        try:
            self._decision_log.write("".join(f"{line}\n" for line in lines))
            self._decision_log.flush()
        except (OSError, ValueError) as error:  # the second, once it is closed
            self.log_has_failed = True
            raise RecordError(f"The decision log cannot be written: {error}") from None
        self.log_has_failed = False


def log_line(decision: Decision) -> str:
    """Of the image it holds only a hash, and of the case nothing."""
    prediction = decision.prediction
    line: dict[str, object] = {
        "time": decision.time.isoformat(timespec="milliseconds"),
        "decision_id": decision.id,
        "request_id": prediction.request_id,
        "image_sha256": decision.image_sha256,
        "frame": decision.upload.frame,
        "source": decision.upload.source,
        "model": prediction.model.name,
        "model_version": prediction.model.version,
        "task": prediction.task,
        "label": prediction.label,
        "probability": prediction.probability,
        "score": prediction.uncertainty.score,
        "value": prediction.uncertainty.value,
        "threshold": prediction.uncertainty.threshold,
        "abstain": prediction.abstain,
        "reasons": prediction.reasons,
        "certified": prediction.guarantee is not None,
        "watch": prediction.watch and prediction.watch.status,
    }
    if prediction.findings:
        line["findings"] = {each.label: None if each.abstain else each.present for each in prediction.findings}
    return json.dumps(line)
