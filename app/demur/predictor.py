"""Image -> Prediction. Serving, `predict`, `calibrate` and `evaluate` all come through here."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from os import PathLike

import numpy as np

from demur.arrays import Floats
from demur.bundle import Bundle, Certificate, load_bundle
from demur.bundle.engines import measurer_for, sampler_for
from demur.bundle.probe import Probe
from demur.decision import DEFAULT_TOP_K
from demur.errors import DemurError, InferenceError, ModelError
from demur.images import DEFAULT_MAX_PIXELS, ImageSource, Pixels, read_image
from demur.images.preprocessing import PackedPixels, unpack
from demur.runtime.options import Precision, SamplerOptions
from demur.schema import ModelInfo, Prediction
from demur.storage import cache_dir
from demur.triage.assessment import Assessment
from demur.triage.cases import suspicion_of
from demur.triage.describing import describe
from demur.triage.familiarity import KnownData
from demur.triage.measures import Measures, measure
from demur.triage.views import sample_views
from demur.watch.reference import Reference, from_arrays

log = logging.getLogger(__name__)

BATCH_SIZE = 16
# In probabilities, samples times classes. Their moments take about 50 bytes for each.
MAX_PER_BATCH, MAX_PER_IMAGE = 4_000_000, 20_000_000


class Predictor:
    """A model, ready to answer. `model` is a folder or the name of a bundled model.

    `samples`, `threshold` and `precision` override the model's own, which voids its guarantee.
    `features` measures familiarity's inputs even before the model is calibrated.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Bundle,
        *,
        samples: int | None = None,
        threshold: float | None = None,
        precision: Precision | None = None,
        trust_code: bool = False,
        max_pixels: int = DEFAULT_MAX_PIXELS,
        features: bool = False,
        options: SamplerOptions | None = None,
    ) -> None:
        bundle = model if isinstance(model, Bundle) else load_bundle(model)
        bundle = bundle.with_overrides(samples=samples, threshold=threshold, precision=precision)
        self.name, self.manifest, self.max_pixels = bundle.name, bundle.manifest, max_pixels
        self.folder = bundle.folder
        self.spent = bundle.arrays("splits")  # hashes of the images that made the model

        samples, classes = self.manifest.samples, len(self.manifest.labels)
        if samples * classes > MAX_PER_IMAGE:
            most = MAX_PER_IMAGE // classes
            raise ModelError(f"{samples:,} samples of {classes:,} classes take too much memory. Use at most {most:,}.")
        self.batch_size_limit = max(1, MAX_PER_BATCH // (samples * classes))

        self._known = KnownData(**bundle.arrays("familiarity")) if self.manifest.policy.familiarity else None
        self._takes_features = features or self._known is not None
        options = options or SamplerOptions(cache_dir=cache_dir())
        self.sampler = sampler_for(bundle, options, features=self._takes_features, trust_code=trust_code)
        self.probe = Probe.of(self.sampler, self.manifest)
        self.on_gpu = measurer_for(self.sampler, self.manifest, self._known, takes_sharpness=self._takes_features)
        self.certificate = self._certificate_that_holds()
        self._info = self.manifest.info(self.name, self.certificate)
        self.reference: Reference | None = None
        self.source_references: dict[str, Reference] = {}
        if self.certificate and "reference" in bundle.files:
            self.reference, self.source_references = from_arrays(bundle.arrays("reference"))
        self.case_rule = self.manifest.policy.cases if self.certificate else None

    @property
    def info(self) -> ModelInfo:
        return self._info

    def info_for(self, frame: int | None) -> ModelInfo:
        """With no guarantee, if that frame of a file is not the one that was certified."""
        if self.certificate and not self.certificate.covers(frame):
            return self.info.model_copy(update={"guarantee": None})
        return self.info

    def predict(
        self, image: ImageSource, *, frame: int | None = None, top_k: int = DEFAULT_TOP_K, draws: bool = False
    ) -> Prediction:
        """`image` is a path, a file's bytes, a PIL image or an array."""
        found = self.assess([self.read(image, frame)], draws=draws)
        return self.describe(found, 0, top_k=top_k, draws=draws, frame=frame)

    def predict_many(
        self, images: Iterable[ImageSource], *, frame: int | None = None, top_k: int = DEFAULT_TOP_K
    ) -> Iterator[Prediction | DemurError]:
        """In order and in batches. A bad image yields its error in its place."""
        remaining = iter(images)
        while batch := list(islice(remaining, min(BATCH_SIZE, self.batch_size_limit))):
            yield from self._predict_batch(batch, frame, top_k)

    def read(self, image: ImageSource, frame: int | None = None) -> Pixels:
        return read_image(image, self.manifest.preprocessing, frame=frame, max_pixels=self.max_pixels)

    def assess(self, images: Sequence[PackedPixels] | PackedPixels, *, draws: bool = True) -> Assessment:
        """Without `draws`, a GPU sends back neither each sample's probabilities nor the features."""
        if self.on_gpu is None:
            found = self._measure(images)
        else:
            are_bytes = all(image.dtype == np.uint8 for image in images)
            found = self.on_gpu([image if are_bytes else unpack(image) for image in images], draws=draws)
        return Assessment.of(found, self.manifest.policy)

    def suspicions(self, assessment: Assessment) -> Floats:
        """By which a case's images are ranked. Only for a model with a `case_rule`."""
        assert self.case_rule
        column = self.manifest.labels.index(self.case_rule.label)
        return suspicion_of(self.case_rule.score, assessment.mean[:, column], assessment.variance[:, column])

    def without_dropout(self, pixels: Pixels) -> Floats:
        """The class probabilities of one plain pass, [images, classes]."""
        outputs = self.sampler.without_dropout(self.manifest.preprocessing.normalise(pixels))
        return self.manifest.moments(outputs[None]).mean

    def describe(
        self,
        assessment: Assessment,
        row: int,
        *,
        top_k: int = DEFAULT_TOP_K,
        draws: bool = False,
        request_id: str | None = None,
        frame: int | None = None,
    ) -> Prediction:
        model, policy = self.info_for(frame), self.manifest.policy
        return describe(assessment, row, model, policy, top_k=top_k, draws=draws, request_id=request_id)

    def _measure(self, images: Sequence[PackedPixels] | PackedPixels) -> Measures:
        manifest = self.manifest
        pixels = unpack(images[0])[None] if len(images) == 1 else np.stack([unpack(image) for image in images])
        inputs = manifest.preprocessing.normalise(pixels)
        outputs, features = sample_views(self.sampler, inputs, manifest.views, manifest.samples)
        return measure(pixels, manifest.moments(outputs), features, self._known, takes_sharpness=self._takes_features)

    def _predict_batch(self, images: list[ImageSource], frame: int | None, top_k: int) -> list[Prediction | DemurError]:
        results: dict[int, Prediction | DemurError] = {}
        readable = {}
        for place, image in enumerate(images):
            try:
                readable[place] = self.read(image, frame)
            except DemurError as error:
                results[place] = error
        if readable:
            assessment = self.assess(list(readable.values()), draws=False)
            for row, place in enumerate(readable):
                try:
                    results[place] = self.describe(assessment, row, top_k=top_k, frame=frame)
                except InferenceError as error:
                    results[place] = error
        return [results[place] for place in range(len(images))]

    def _certificate_that_holds(self) -> Certificate | None:
        certificate = self.manifest.valid_certificate
        if certificate and self.probe.reproduces(certificate, self.manifest.precision):
            return certificate
        if certificate:
            log.warning(
                "%s does not give the outputs that were certified: its code or this processor differs. "
                "So its guarantee is null until it is calibrated here.",
                self.name,
            )
        elif self.manifest.certificate:
            log.warning("%s or its guarantee differs from what was certified, so its guarantee is null.", self.name)
        return None
