"""A certificate lifts only what its images speak to. The rest carries over to the version that it makes."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime

from demur.predictor import Predictor
from demur.schema.watch import Event
from demur.watch.lineage import Basis, Key, Lineage, inherited
from demur.watch.standing import Standing

log = logging.getLogger(__name__)

CARRIED_OVER = " (Carried over from an earlier version, since this one was certified on no new images of it.)"


def lineage_of(predictor: Predictor) -> Lineage:
    return Lineage.of(predictor.manifest.files["weights"], predictor.spent)


def to_inherit(predictor: Predictor, served: Mapping[Key, Lineage], standing: Standing) -> list[Event]:
    provenance = predictor.manifest.provenance
    images = provenance.attempts[-1].images if provenance and provenance.attempts else ()
    basis = Basis(predictor.manifest.files["weights"], images, provenance.sources if provenance else ())
    return inherited(predictor.info, basis, served, standing)


def carried_over(predictor: Predictor, served: Mapping[Key, Lineage], standing: Standing) -> list[Event]:
    """The events to record before a certified model answers."""
    model, events = predictor.info, []
    for event in to_inherit(predictor, served, standing):
        subject = model.name if event.source is None else f"The source {event.source!r} of {model.name}"
        log.warning("%s stays without its guarantee: this certificate rests on no new images of it.", subject)
        reason = event.reason.removesuffix(CARRIED_OVER) + CARRIED_OVER
        anew = {"time": datetime.now(UTC), "model": model.name, "version": model.version, "reason": reason}
        events.append(event.model_copy(update=anew))
    return events
