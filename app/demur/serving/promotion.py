"""A model and its shadow change places. The record says which is live, so replicas and restarts agree."""

import logging
from collections.abc import Mapping
from functools import partial

from demur.errors import ConflictError
from demur.images.files import printable
from demur.predictor import Predictor
from demur.review import events, models
from demur.schema import ModelInfo
from demur.schema.watch import PROMOTED, WENT_BACK, Event
from demur.serving.oversight import Oversight
from demur.serving.registry import Registry
from demur.serving.reviewed import Reviewed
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
        details = {"cause": WENT_BACK if would_go_back(name, registry, oversight) else PROMOTED}
        if name not in registry.promoted:  # so the `--shadow` folder becomes live, which a restart must know
            details["folder"] = _folder_name(registry.shadow_of(name))
        return registry.swap(name, partial(oversight.note_reload, shadow, operator, reason, **details)).info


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


def resume_promotions(reviewed: Reviewed, live: list[Predictor], shadows: Mapping[str, Predictor]) -> set[str]:
    """At a start: the names whose `--shadow` folder is the one that was promoted, and so is to be live."""
    with reviewed.database.reading(unhurried=True) as connection:
        standing, lineages = Standing(events.every(connection)), models.lineages(connection)
    promoted = set()
    for flagged_live in live:
        name, promotion = flagged_live.name, standing.latest_promotion.get(flagged_live.name)
        if promotion is None or promotion.folder is None:
            continue
        in_force = standing.latest_reload[name].version
        weights_in_force = lineages[name, in_force].network if (name, in_force) in lineages else None
        shadow = shadows.get(name)
        if flagged_live.info.version == in_force:
            continue
        if shadow and (shadow.info.version == in_force or _is_recertified(shadow, promotion, weights_in_force)):
            log.info("%s is served from %s, which was promoted. The other is its shadow.", name, shadow.folder)
            promoted.add(name)
        else:
            log.warning("Version %s of %s was promoted, but no folder here holds it.", in_force, name)
    return promoted


def record_changed_flags(reviewed: Reviewed, registry: Registry) -> None:
    """A lone server serves what its flags name. Where they no longer make the `--shadow` folder live, that is noted."""
    for predictor in registry:
        name, promotion = predictor.name, reviewed.standing.latest_promotion.get(predictor.name)
        if promotion is None or promotion.folder is None or name in registry.promoted:
            continue
        if reviewed.standing.latest_reload[name].version == predictor.info.version:
            cause, reason = PROMOTED, "Its flags now name the promoted version as the live one."
        else:
            cause, reason = WENT_BACK, "Its flags named no folder with the promoted version."
        reviewed.note_reload(predictor.info, "A restart", reason, cause=cause)


def _is_recertified(shadow: Predictor, promotion: Event, weights: str | None) -> bool:
    """The promoted folder itself, calibrated again since. A copy of it has to be promoted like any other."""
    is_the_same = _folder_name(shadow) == promotion.folder and shadow.manifest.files["weights"] == weights
    return is_the_same and shadow.certificate is not None


def _folder_name(predictor: Predictor) -> str:
    return printable(predictor.folder.resolve().name) if predictor.folder else ""
