"""Image -> Prediction. Serving, `predict`, `calibrate` and `evaluate` all come through here."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.bundle import Bundle, load_bundle
from demur.errors import DemurError, InferenceError, ModelError
from demur.images import DEFAULT_MAX_PIXELS, ImageSource, Pixels, read_image
from demur.sampling import Moments, SamplerOptions, class_moments, load_sampler
from demur.sampling.cuda import Precision
from demur.schema import REASONS, ClassProbability, Familiarity, ModelId, ModelInfo, Prediction, Score, Uncertainty
from demur.storage import cache_dir
from demur.triage.familiarity import KnownData, sharpness
from demur.triage.policy import Flags, Floats, uncertainty_scores

log = logging.getLogger(__name__)

DEFAULT_TOP_K = 20
BATCH_SIZE = 16
PROBE_TOLERANCE = 0.01  # wide enough for another GPU's float16


@dataclass(frozen=True)
class Assessment:
    """All that is known about a batch of images, one row each."""

    draws: Floats  # [images, T, classes]
    mean: Floats  # [images, classes]
    variance: Floats  # [images, classes]
    scores: dict[Score, Floats]
    features: NDArray[Any]
    distance: Floats
    sharpness: Floats
    uncertain: Flags
    unfamiliar: Flags
    sound: Flags  # false where the network returned NaN, infinity or no probabilities

    @property
    def answered(self) -> Flags:
        return self.sound & ~self.uncertain & ~self.unfamiliar

    @classmethod
    def join(cls, batches: Iterable["Assessment"]) -> "Assessment":
        """Many batches as one, with the draws left out to save memory."""
        parts = [vars(batch) | {"draws": batch.draws[:, :0].copy()} for batch in batches]
        scores = {name: np.concatenate([part["scores"][name] for part in parts]) for name in parts[0]["scores"]}
        arrays: dict[str, Any] = {
            key: np.concatenate([part[key] for part in parts]) for key in parts[0] if key != "scores"
        }
        return cls(scores=scores, **arrays)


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
        stored = model if isinstance(model, Bundle) else load_bundle(model)
        policy = None if threshold is None else dict(stored.manifest.policy) | {"threshold": threshold}
        overrides = {"samples": samples, "precision": precision, "policy": policy}
        bundle = stored.with_manifest(**{key: value for key, value in overrides.items() if value is not None})

        self.name, self.manifest, self.max_pixels = bundle.name, bundle.manifest, max_pixels
        self._id = ModelId(name=self.name, version=self.manifest.version)
        self._known = KnownData(**bundle.arrays("familiarity")) if self.manifest.policy.familiarity else None
        self._measures = features or self._known is not None
        self.sampler = load_sampler(
            lambda: bundle.network(trust_code=trust_code),
            self.manifest.input_shape,
            samples=self.manifest.samples,
            seed=self.manifest.seed,
            features=self._measures,
            precision=self.manifest.precision,
            identity=self._network_identity(),
            options=options or SamplerOptions(cache_dir=cache_dir()),
        )
        self.probe = self._probe()
        self.certificate = self.manifest.valid_certificate
        if self.certificate and not _alike(self.certificate.probe, self.probe):
            self.certificate = None
        if self.manifest.certificate and not self.certificate:
            log.warning("%s or its code differs from what was certified, so its guarantee is null.", self.name)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(
            **dict(self._id),
            architecture=self.manifest.architecture.name,
            labels=list(self.manifest.labels),
            samples=self.manifest.samples,
            score=self.manifest.policy.score,
            threshold=self.manifest.policy.threshold,
            guarantee=self.certificate and self.certificate.guarantee,
            credit=self.manifest.credit,
        )

    def predict(
        self, image: ImageSource, *, frame: int | None = None, top_k: int = DEFAULT_TOP_K, draws: bool = False
    ) -> Prediction:
        """`image` is a path, a file's bytes, a PIL image or an array."""
        return self.describe(self.assess([self.read(image, frame)]), 0, top_k=top_k, draws=draws)

    def predict_many(
        self, images: Iterable[ImageSource], *, frame: int | None = None, top_k: int = DEFAULT_TOP_K
    ) -> Iterator[Prediction | DemurError]:
        """In order and in batches. A bad image yields its error in its place."""
        remaining = iter(images)
        while batch := list(islice(remaining, BATCH_SIZE)):
            results: dict[int, Prediction | DemurError] = {}
            readable = {}
            for place, image in enumerate(batch):
                try:
                    readable[place] = self.read(image, frame)
                except DemurError as error:
                    results[place] = error
            if readable:
                assessment = self.assess(list(readable.values()))
                for row, place in enumerate(readable):
                    try:
                        results[place] = self.describe(assessment, row, top_k=top_k)
                    except InferenceError as error:
                        results[place] = error
            yield from (results[place] for place in range(len(batch)))

    def read(self, image: ImageSource, frame: int | None = None) -> Pixels:
        return read_image(image, self.manifest.preprocessing, frame=frame, max_pixels=self.max_pixels)

    def assess(self, images: Sequence[Pixels] | Pixels) -> Assessment:
        pixels = images[0][None] if len(images) == 1 else np.asarray(images)
        outputs, features = self.sampler(torch.from_numpy(self.manifest.preprocessing.normalise(pixels)))
        draws, mean, variance, entropy, information = (part.numpy() for part in self._moments(outputs))
        scores = uncertainty_scores(mean, variance, entropy, information)
        measured, unmeasured = features.cpu().numpy(), np.full(len(pixels), np.nan)
        distance = self._known.distance(measured) if self._known else unmeasured
        sharp = sharpness(pixels) if self._measures else unmeasured
        sound = np.isfinite(entropy) & (draws.min((0, 2)) >= 0) & (draws.max((0, 2)) <= 1 + 1e-6)
        policy = self.manifest.policy
        return Assessment(
            draws=draws.transpose(1, 0, 2),
            mean=mean,
            variance=variance,
            scores=scores,
            features=measured,
            distance=distance,
            sharpness=sharp,
            uncertain=policy.uncertain(scores[policy.score]),
            unfamiliar=policy.unfamiliar(distance, sharp),
            sound=sound & np.isfinite(distance) if self._known else sound,
        )

    def without_dropout(self, pixels: Pixels) -> Floats:
        """The class probabilities of one plain pass, [images, classes]."""
        outputs = self.sampler.without_dropout(torch.from_numpy(self.manifest.preprocessing.normalise(pixels)))
        return self._moments(outputs[None]).mean.numpy()

    def describe(
        self,
        assessment: Assessment,
        row: int,
        *,
        top_k: int = DEFAULT_TOP_K,
        draws: bool = False,
        request_id: str | None = None,
    ) -> Prediction:
        if not assessment.sound[row]:
            raise InferenceError("The network returned NaN or no probabilities for this image. A person must look.")
        policy, labels = self.manifest.policy, self.manifest.labels
        order = np.argsort(-assessment.mean[row], kind="stable")[:top_k].tolist()
        mean, variance = assessment.mean[row].tolist(), assessment.variance[row].tolist()
        classes = [ClassProbability(label=labels[c], probability=mean[c], variance=variance[c]) for c in order]
        raised = assessment.uncertain[row], assessment.unfamiliar[row]
        reasons = [reason for reason, holds in zip(REASONS, raised, strict=True) if holds]
        return Prediction(
            label=classes[0].label,
            probability=classes[0].probability,
            variance=classes[0].variance,
            abstain=bool(reasons),
            reasons=reasons,
            uncertainty=Uncertainty(
                score=policy.score,
                value=assessment.scores[policy.score][row],
                threshold=policy.threshold,
                entropy=assessment.scores["entropy"][row],
                mutual_information=assessment.scores["mutual_information"][row],
            ),
            familiarity=policy.familiarity
            and Familiarity(
                distance=assessment.distance[row], sharpness=assessment.sharpness[row], **dict(policy.familiarity)
            ),
            classes=classes,
            samples=self.manifest.samples,
            guarantee=self.certificate and self.certificate.guarantee,
            model=self._id,
            request_id=request_id,
            draws=assessment.draws[row][:, order].tolist() if draws else None,
        )

    def _moments(self, outputs: Tensor) -> Moments:
        if outputs.shape[2:].numel() != self.manifest.outputs:
            raise ModelError(
                f"{self.name} has {self.manifest.outputs} labels but outputs of {tuple(outputs.shape[2:])}."
            )
        outputs = outputs.reshape(*outputs.shape[:2], -1)
        if self.manifest.architecture.single_output:
            outputs = torch.cat([1 - outputs if self.manifest.activation == "none" else -outputs, outputs], dim=-1)
        return class_moments(outputs, self.manifest.activation).to_host()

    def _network_identity(self) -> str | None:
        if self.manifest.architecture.name.startswith("python:"):
            return None  # the user's code can change while the folder does not
        return f"{self.manifest.architecture!r} {self.manifest.outputs} {self.manifest.files['weights']}"

    def _probe(self) -> tuple[float, ...]:
        """Sums up the samples and features of a fixed input. It also warms everything up."""
        shape = self.manifest.input_shape
        noise = (np.random.PCG64(0).random_raw(shape) / 2**64).astype(np.float32)[None]
        features = self.assess(noise).features
        outputs = self.sampler(torch.from_numpy(noise)).outputs.double().cpu().numpy()
        return tuple(float(np.linalg.norm(part)) for part in (outputs, outputs.std(0), outputs[0], features))


def _alike(certified: Sequence[float], found: Sequence[float]) -> bool:
    return len(certified) == len(found) and np.allclose(certified, found, rtol=PROBE_TOLERANCE, atol=0)
