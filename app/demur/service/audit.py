"""The audit trail: one JSON line per decision. Of the image, it holds only a hash."""

import json
import logging
from datetime import UTC, datetime

from demur.schema import Prediction

trail = logging.getLogger("demur.audit")


def record(prediction: Prediction, image_sha256: str, frame: int | None) -> None:
    line = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": prediction.request_id,
        "image_sha256": image_sha256,
        "frame": frame,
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
    }
    trail.info(json.dumps(line))
