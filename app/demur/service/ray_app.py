"""The same app as a Ray Serve deployment. deploy/ray holds its config."""

import sys
import threading
import time

from fastapi import FastAPI
from prometheus_client import CollectorRegistry
from ray import get_gpu_ids, serve
from ray.util.metrics import Gauge

from demur.errors import DemurError
from demur.service.app import create_app
from demur.service.server import silence_decoders
from demur.serving.settings import Settings

RELAY_SECONDS = 2


class Demur:
    def __serve_build_asgi_app__(self) -> FastAPI:
        silence_decoders()
        settings = Settings()
        if settings.device == "auto" and not get_gpu_ids():  # Ray leaves all GPUs in sight of a replica that has none
            settings = settings.model_copy(update={"device": "cpu"})
        self.api = create_app(settings, decision_log=sys.stdout)
        if settings.database and not settings.has_keys:
            raise DemurError("Ray decides where this listens, so a database needs DEMUR_REVIEWER_KEYS=NAME:KEY.")
        threading.Thread(target=_relay, args=(self.api.state.metrics.registry,), daemon=True).start()
        return self.api

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if fault := self.api.state.core.fault:
            raise RuntimeError(fault)


def _relay(registry: CollectorRegistry) -> None:
    """A scrape of /metrics would reach one replica at random. Ray's exporter shows each, as `ray_demur_*`."""
    gauges: dict[str, Gauge] = {}
    heartbeat = Gauge("demur_replica_seen_seconds", "When the replica last reported. The exporter outlives it.")
    while True:
        heartbeat.set(time.time())
        for family in registry.collect():
            for sample in family.samples:
                if sample.name.startswith("demur_") and not sample.name.endswith("_created"):
                    if sample.name not in gauges:
                        gauges[sample.name] = Gauge(sample.name, family.documentation, tuple(sample.labels))
                    gauges[sample.name].set(sample.value, sample.labels)
        time.sleep(RELAY_SECONDS)


app = serve.deployment(serve.ingress()(Demur), name="Demur").bind()
