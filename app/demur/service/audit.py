"""The audit trail: one JSON line per decision. Of the image, it holds only a hash."""

import json
import logging
import sys
from typing import TextIO

from demur.decision import Decision
from demur.errors import RecordError

trail = logging.getLogger("demur.audit")


class StrictHandler(logging.StreamHandler[TextIO]):
    """An ordinary handler reports a failed write and carries on."""

    def handleError(self, record: logging.LogRecord) -> None:
        raise RecordError(f"The audit trail cannot be written: {sys.exception()}")


def record(decision: Decision) -> None:
    prediction = decision.prediction
    line = {
        "time": decision.time.isoformat(timespec="milliseconds"),
        "decision_id": decision.id,
        "request_id": prediction.request_id,
        "image_sha256": decision.image_sha256,
        "frame": decision.upload.frame,
        "source": decision.upload.source,
        "model": prediction.model.name,
        "model_version": prediction.model.version,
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
    trail.info(json.dumps(line))
