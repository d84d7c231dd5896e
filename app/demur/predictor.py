"""Image -> Prediction. Serving, `predict`, `calibrate` and `evaluate` all come through here."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from os import PathLike

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle import Bundle, Certificate, load_bundle
from demur.bundle.engines import measurer_for, sampler_for
from demur.bundle.probe import Probe
from demur.decision import DEFAULT_TOP_K
from demur.errors import DemurError, InferenceError, ModelError
from demur.images import DEFAULT_MAX_PIXELS, ImageSource, Pixels, read_image
from demur.images.geometry import Decoded, Geometry
from demur.images.preprocessing import PackedPixels, unpack
from demur.images.reading import read_with_geometry
from demur.runtime.options import Precision, SamplerOptions
from demur.runtime.sampler import Draws
from demur.schema import Familiarity, ModelId, ModelInfo, Prediction
from demur.storage import cache_dir
from demur.tasks.task import Wanted
from demur.triage.assessment import Assessment
from demur.triage.cases import suspicion_of
from demur.triage.familiarity import KnownData
from demur.triage.measures import Measures, measure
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
        self.folder, self.task = bundle.folder, bundle.manifest.as_task()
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
        pixels, geometry = self._decode(image, frame)
        found = self.assess([pixels], draws=draws)
        return self.describe(found, 0, top_k=top_k, draws=draws, frame=frame, geometry=geometry)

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
        return self.task.assess(found, self.manifest.policy)

    def assess_without_dropout(self, pixels: Pixels) -> Assessment:
        """What one plain pass can tell, as if it were the only sample. It has no familiarity."""

        def plain_pass(inputs: Array, span: range | None = None) -> Draws[Array]:
            return Draws(self.sampler.without_dropout(inputs)[None], np.zeros((len(inputs), 0), np.float32))

        moments, features, outlines = self.task.sample(plain_pass, self.manifest.preprocessing.normalise(pixels), (), 1)
        found = measure(pixels, moments, features, None, takes_sharpness=False, outlines=outlines)
        return self.task.assess(found, self.manifest.policy.model_copy(update={"familiarity": None}))

    def suspicions(self, assessment: Assessment) -> Floats:
        """By which a case's images are ranked. Only for a model with a `case_rule`."""
        assert self.case_rule
        column = self.manifest.labels.index(self.case_rule.label)
        return suspicion_of(self.case_rule.score, assessment.mean[:, column], assessment.variance[:, column])

    def without_dropout(self, pixels: Pixels) -> Floats:
        """The probabilities of one plain pass, [images, labels]."""
        return self.assess_without_dropout(pixels).mean

    def describe(
        self,
        assessment: Assessment,
        row: int,
        *,
        top_k: int = DEFAULT_TOP_K,
        draws: bool = False,
        request_id: str | None = None,
        frame: int | None = None,
        geometry: Geometry | None = None,
    ) -> Prediction:
        """A mask is drawn at the size that `geometry` gives, or else at the network's own."""
        if not assessment.sound[row]:
            raise InferenceError("The network returned NaN or no probabilities for this image. A person must look.")
        model, policy, side = self.info_for(frame), self.manifest.policy, self.manifest.preprocessing.size
        reasons, familiarity = assessment.reasons(row), None
        if policy.familiarity:
            measures = {"distance": assessment.distance[row], "sharpness": assessment.sharpness[row]}
            familiarity = Familiarity(**measures, **dict(policy.familiarity))
        return Prediction(
            **self.task.describe(assessment, row, policy, Wanted(top_k, draws, geometry or Geometry(side, side))),
            task=model.task,
            abstain=bool(reasons),
            reasons=reasons,
            familiarity=familiarity,
            samples=model.samples,
            guarantee=model.guarantee,
            model=ModelId(name=model.name, version=model.version),
            request_id=request_id,
        )

    def _decode(self, image: ImageSource, frame: int | None) -> Decoded:
        return read_with_geometry(image, self.manifest.preprocessing, frame, self.max_pixels)

    def _measure(self, images: Sequence[PackedPixels] | PackedPixels) -> Measures:
        manifest = self.manifest
        pixels = unpack(images[0])[None] if len(images) == 1 else np.stack([unpack(image) for image in images])
        inputs = manifest.preprocessing.normalise(pixels)
        moments, features, outlines = self.task.sample(self.sampler, inputs, manifest.views, manifest.samples)
        return measure(pixels, moments, features, self._known, takes_sharpness=self._takes_features, outlines=outlines)

    def _predict_batch(self, images: list[ImageSource], frame: int | None, top_k: int) -> list[Prediction | DemurError]:
        results: dict[int, Prediction | DemurError] = {}
        readable: dict[int, Decoded] = {}
        for place, image in enumerate(images):
            try:
                readable[place] = self._decode(image, frame)
            except DemurError as error:
                results[place] = error
        if readable:
            assessment = self.assess([decoded.pixels for decoded in readable.values()], draws=False)
            for row, (place, decoded) in enumerate(readable.items()):
                try:
                    results[place] = self.describe(assessment, row, top_k=top_k, frame=frame, geometry=decoded.geometry)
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
