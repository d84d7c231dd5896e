"""A reload or a promotion reaches one replica. The others learn of it from the database, and follow."""

import logging
import time
from pathlib import Path
from typing import NamedTuple

from demur.errors import DemurError
from demur.predictor import Predictor
from demur.serving.oversight import Oversight
from demur.serving.registry import Registry

log = logging.getLogger(__name__)

RETRY_SECONDS = 60  # with a folder that looks the same


class Attempt(NamedTuple):
    folder: list[tuple[str, int, int]]
    time: float
    has_failed: bool


class Follower:
    def __init__(self, oversight: Oversight, registry: Registry) -> None:
        self._oversight, self._registry = oversight, registry
        self._attempts: dict[str, Attempt] = {}  # the latest, by model
        self._reloads_seen = oversight.standing.latest_reload  # what came before this start is loaded already

    def follow(self) -> None:
        seen, self._reloads_seen = self._reloads_seen, self._oversight.standing.latest_reload
        for predictor in self._registry:
            known = seen.get(predictor.name), self._oversight.own_reloads.get(predictor.name)
            was_asked_elsewhere = self._reloads_seen.get(predictor.name) not in known
            if was_asked_elsewhere or self._is_worth_a_retry(predictor):
                self._reload(predictor)

    def _is_worth_a_retry(self, predictor: Predictor) -> bool:
        last = self._attempts.get(predictor.name)
        if not (self._oversight.is_behind(predictor.info) or (last and last.has_failed)):
            return False
        return last is None or last.folder != _listing(predictor.folder) or time.monotonic() > last.time + RETRY_SECONDS

    def _reload(self, predictor: Predictor) -> None:
        folder, has_failed = _listing(predictor.folder), False
        try:
            with self._registry.one_change:
                predictor = self._catch_up(predictor.name)
        except DemurError as error:
            has_failed = True
            log.error("Cannot follow another replica's reload of %s: %s", predictor.name, error)
        self._attempts[predictor.name] = Attempt(folder, time.monotonic(), has_failed)
        if self._oversight.is_behind(predictor.info):
            log.warning(
                "A reload has replaced version %s of %s, so this replica sends no guarantee until its folder has the "
                "new one. If this version is the right one, reload it with ?reinstate=true.",
                predictor.info.version,
                predictor.name,
            )

    def _catch_up(self, name: str) -> Predictor:
        """The version in force may be this replica's shadow, as it is or once its folder has been read again."""
        if not self._is_the_shadow_in_force(name):
            self._registry.reload(name)
        return self._registry.swap(name) if self._is_the_shadow_in_force(name) else self._registry.get(name)

    def _is_the_shadow_in_force(self, name: str) -> bool:
        in_force, shadow = self._oversight.standing.latest_reload.get(name), self._registry.shadows.get(name)
        if in_force is None or shadow is None:
            return False
        return shadow.info.version == in_force.version != self._registry.get(name).info.version


def _listing(folder: Path | None) -> list[tuple[str, int, int]]:
    """Empty for one that is missing, or is being replaced just now."""
    try:
        found = [(file.name, file.stat()) for file in folder.iterdir()] if folder else []
    except OSError:
        return []
    return sorted((name, status.st_size, status.st_mtime_ns) for name, status in found)
