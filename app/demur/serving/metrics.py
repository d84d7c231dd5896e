"""What Prometheus sees."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.decision import Decision
from demur.predictor import Predictor
from demur.schema import REASONS
from demur.serving.worker_process import WorkerProcess
from demur.tasks.findings import ABSENT, PRESENT

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
ABSTAINED = "abstained"
SCORES = (1e-6, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, namespace="demur", registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(name, about, labels, namespace="demur", registry=registry)

        def histogram(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, about, labels, namespace="demur", registry=registry, buckets=buckets)

        self._requests = counter("requests", "Requests. Status 499 is a client that left.", "route", "status")
        self.batch_failures = counter("batch_failures", "Images that failed inside a batch request.", "status")
        self._request_seconds = histogram("request_seconds", "Time from arrival to response.", SECONDS, "route")
        stages = histogram("stage_seconds", "Time that an image spent in a stage.", SECONDS, "stage")
        self.queue_seconds = stages.labels("queue")
        self.decode_seconds = stages.labels("decode")
        self.inference_seconds = stages.labels("inference")
        self.workers = gauge("workers", "Workers that decode images and run the models.")
        self.worker_restarts = counter("worker_restarts", "Workers that ended or hung, and were replaced.")
        self.batch_size = histogram("batch_size", "Images in one run of a model.", (1, 2, 4, 8, 16, 32, 64))
        self.queue_depth = gauge("queue_depth", "Images accepted and not yet answered.")
        self.queue_capacity = gauge("queue_capacity", "The queue depth beyond which requests get 503.")
        self.queued_bytes = gauge("queued_bytes", "Bytes of the requests accepted and not yet answered.")
        self.reviews_waiting = gauge("reviews_waiting", "Images that wait for a person.", "model")
        self.oldest_review_seconds = gauge("oldest_review_seconds", "How long the oldest has waited.", "model")
        self.shadow_images = counter("shadow_images", "Live images that a shadow saw, or skipped.", "model", "outcome")
        self.deliveries = counter("deliveries", "Attempts to deliver a result.", "destination", "outcome")

        self._predictions = counter(
            "predictions", "Predictions by likeliest class, which other tasks leave empty.", "model", "label"
        )
        self._findings = counter("findings", "Findings: present, absent or abstained.", "model", "finding", "answer")
        self._reviews = counter("reviews", "Predictions that abstained, for any reason.", "model")
        self._abstentions = counter("abstentions", "Abstentions. One can have several reasons.", "model", "reason")
        self._score = histogram("uncertainty_score", "The score that the policy uses.", SCORES, "model", "score")
        self._info = gauge(
            "model_info", "A model being served.", "model", "version", "architecture", "engine", "certified"
        )
        self._threshold = gauge("uncertainty_threshold", "The score above which a model abstains.", "model", "score")
        self._expected_reviews = gauge("expected_review_ratio", "Share that abstained at calibration.", "model")
        self._expected_abstentions = gauge("expected_abstention_ratio", "The same by reason.", "model", "reason")

    def offer(self, name: str, about: str, read: Callable[[], float]) -> None:
        """A gauge that only some servers have. It is read at each scrape."""
        Gauge(name, about, namespace="demur", registry=self.registry).set_function(read)

    def announce(self, predictor: Predictor) -> None:
        """Series start at zero, or `rate` would miss their first increase."""
        model, certificate = predictor.info, predictor.certificate
        certified = "true" if certificate else "false"
        engine = predictor.sampler.engine.name
        for of_the_old_version in (self._info, self._threshold, self._expected_reviews, self._expected_abstentions):
            of_the_old_version.remove_by_labels({"model": model.name})
        self._info.labels(model.name, model.version, model.architecture, engine, certified).set(1)
        self._threshold.labels(model.name, model.score).set(model.threshold)
        self._reviews.labels(model.name)
        task = predictor.task
        for label in model.labels if task.is_one_class else [""]:
            self._predictions.labels(model.name, label)
        for finding, answer in product(task.findings, [*task.answers, ABSTAINED]):
            self._findings.labels(model.name, finding, answer)
        for reason in REASONS:
            self._abstentions.labels(model.name, reason)
        if certificate:
            self._expected_reviews.labels(model.name).set(1 - certificate.answered / certificate.cases)
            for reason, count in certificate.abstained.items():
                self._expected_abstentions.labels(model.name, reason).set(count / certificate.cases)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def count(self, decision: Decision) -> None:
        prediction = decision.prediction
        model = prediction.model.name
        self._predictions.labels(model, prediction.label or "").inc()
        for finding in prediction.findings:
            answer = ABSTAINED if finding.abstain else PRESENT if finding.present else ABSENT
            self._findings.labels(model, finding.label, answer).inc()
        self._score.labels(model, prediction.uncertainty.score).observe(prediction.uncertainty.value)
        if prediction.abstain:
            self._reviews.labels(model).inc()
        for reason in prediction.reasons:
            self._abstentions.labels(model, reason).inc()


class WorkerCollector(Collector):
    """What the workers' processes use, since the standard `process_` metrics cover only the server's own."""

    def __init__(self, processes: Sequence[WorkerProcess]) -> None:
        self._processes = processes

    def collect(self) -> Iterator[Metric]:
        cpu = CounterMetricFamily("demur_worker_cpu_seconds", "Processor time of a worker.", labels=["worker"])
        memory = GaugeMetricFamily("demur_worker_resident_memory_bytes", "Memory of a worker.", labels=["worker"])
        for number, process in enumerate(self._processes):
            standard = ProcessCollector(pid=partial(int, process.pid), registry=None).collect()
            values = {metric.name: metric.samples[0].value for metric in standard}
            if values:  # else it has just ended, or this is not Linux
                cpu.add_metric([str(number)], values["process_cpu_seconds"])
                memory.add_metric([str(number)], values["process_resident_memory_bytes"])
        yield cpu
        yield memory
