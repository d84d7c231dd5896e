"""A model and its shadow change places. The record says which is live, so replicas and restarts agree."""

import logging
from collections.abc import Mapping
from functools import partial

from demur.errors import ConflictError
from demur.predictor import Predictor
from demur.review import events, models
from demur.review.database import Database
from demur.schema import ModelInfo
from demur.schema.watch import PROMOTED, WENT_BACK
from demur.serving.oversight import Oversight
from demur.serving.registry import Registry
from demur.watch.standing import Standing

log = logging.getLogger(__name__)


def promote(
    name: str, registry: Registry, oversight: Oversight, *, operator: str, reason: str, version: str | None
) -> ModelInfo:
    """Returns the model that is then live. With a `version`, asking twice does not undo the first time."""
    with registry.one_change:
        oversight.refresh()
        live, shadow = registry.get(name).info, registry.shadow_of(name).info
        if oversight.is_behind(live):
            raise ConflictError(f"This replica has yet to follow a change to {name}. Try again, or ask another.")
        if version == live.version:
            return live
        if version not in (None, shadow.version):
            raise ConflictError(f"The shadow of {name} is version {shadow.version}, not the one that was asked for.")
        if obstacle := obstacle_to_promoting(name, registry, oversight):
            raise ConflictError(obstacle)
        cause = WENT_BACK if name in registry.promoted else PROMOTED
        return registry.swap(name, partial(oversight.note_reload, shadow, operator, reason, cause)).info


def would_go_back(name: str, registry: Registry, oversight: Oversight) -> bool:
    return name in registry.promoted and (name, registry.shadow_of(name).info.version) in oversight.replaced


def obstacle_to_promoting(name: str, registry: Registry, oversight: Oversight) -> str | None:
    """Going back needs no certificate, since it only restores what was there."""
    shadow = registry.shadow_of(name)
    if shadow.info.version == registry.get(name).info.version:
        return f"The shadow of {name} is the same version as the live model."
    if shadow.certificate is None and not would_go_back(name, registry, oversight):
        return f"The shadow of {name} has no certificate. Calibrate it, then reload {name}."
    return None


def last_promoted(database: Database, live: list[Predictor], shadows: Mapping[str, Predictor]) -> set[str]:
    """The names whose `--shadow` folder was live when this server last ran."""
    with database.reading(unhurried=True) as connection:
        standing, lineages = Standing(events.every(connection)), models.lineages(connection)
    promoted = set()
    for flagged_live in live:
        name = flagged_live.name
        promotion = standing.latest_promotion.get(name)
        if promotion is None or promotion.cause != PROMOTED:
            continue
        in_force = standing.latest_reload[name].version
        if flagged_live.info.version == in_force:
            continue
        shadow, lineage = shadows.get(name), lineages.get((name, in_force))
        # By its weights, since it may have been calibrated again meanwhile.
        if shadow and (shadow.info.version == in_force or (lineage and lineage.network == _weights(shadow))):
            log.info("%s is served from %s, which was promoted. The other is its shadow.", name, shadow.folder)
            promoted.add(name)
        else:
            log.warning("Version %s of %s was promoted, but no folder here holds it.", in_force, name)
    return promoted


def _weights(predictor: Predictor) -> str:
    return predictor.manifest.files["weights"]
