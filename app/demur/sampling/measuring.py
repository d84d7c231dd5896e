"""`triage.measures` on a GPU: pixels go up, and a few numbers for each image come back."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.runtime.ensemble import sample_members
from demur.runtime.moments import Activation, class_scores, moments_with
from demur.runtime.sampler import Draws
from demur.sampling.cuda import Gpu
from demur.sampling.replaying import Replays
from demur.sampling.sampler import Sampler
from demur.triage.familiarity import KnownData, sharpness_with
from demur.triage.measures import Measures, are_probabilities_with
from demur.triage.views import View, sample_views

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """One network, and how it normalises pixels of 0 to 1."""

    sampler: Sampler
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All else that a model does between its pixels and its measures."""

    input_shape: tuple[int, int, int]
    samples: int
    classes: int
    activation: Activation = "softmax"
    single_output: bool = False
    views: Collection[View] = ()
    known: KnownData | None = None
    takes_sharpness: bool = False


class DeviceMeasurer:
    """All the steps replay as one CUDA graph, views and members included. Safe to call from several threads."""

    def __init__(self, members: Sequence[Member], recipe: Recipe, gpu: Gpu) -> None:
        self.recipe, self.gpu = recipe, gpu
        self._members = [(_Normaliser(each, gpu.device), each.sampler) for each in members]
        self._known = _Known(recipe.known, gpu.device) if recipe.known else None
        # A tensor, since CUDA multiplies by a plain number's reciprocal, and so rounds otherwise than NumPy.
        self._brightest = torch.tensor([255], dtype=torch.float32, device=gpu.device)

        self.replays = Replays(gpu)
        samplers = [member.sampler for member in members]
        max_batch = min(sampler.max_whole_batch for sampler in samplers)
        if max_batch and all(sampler.kept_masks for sampler in samplers):  # a graph cannot draw masks on the host
            self.replays.record(self._measure, recipe.input_shape, max_batch)
        else:
            log.warning("CUDA graphs do not fit the memory budget. Launching kernels one by one.")

    @torch.no_grad()
    def __call__(self, images: Sequence[NDArray[Any]], *, draws: bool) -> Measures:
        """The images are all bytes, or all float32 from 0 to 1. Without `draws`, those and the features stay behind."""
        with self.gpu.on_this_threads_stream():
            pixels = self._upload(images)
            results = self.replays(pixels) if self.replays.recordings else self._measure(pixels)
            # Copied, or whoever keeps an assessment would keep pinned memory.
            summary, *details = (part.numpy().copy() for part in self.gpu.download(results if draws else results[:1]))

        rows, classes = len(summary), self.recipe.classes
        each_sample, features = details or (np.empty((rows, 0, classes)), np.empty((rows, 0), np.float32))
        mean, variance, others = np.split(summary, [classes, 2 * classes], axis=1)
        entropy, information, distance, sharpness, are_probabilities = others.T
        return Measures(
            draws=each_sample,
            features=features,
            mean=mean,
            variance=variance,
            entropy=entropy,
            mutual_information=information,
            distance=distance,
            sharpness=sharpness,
            are_probabilities=are_probabilities == 1,
        )

    def _upload(self, images: Sequence[NDArray[Any]]) -> Tensor:
        are_bytes = images[0].dtype == np.uint8
        staged = self.gpu.host_buffer((len(images), *images[0].shape), torch.uint8 if are_bytes else torch.float32)
        np.stack(images, out=staged.numpy())
        pixels = staged.to(self.gpu.device, non_blocking=True)
        return pixels / self._brightest if are_bytes else pixels

    def _measure(self, pixels: Tensor) -> list[Tensor]:
        """A summary, the draws and the features, each with a row for each image. It must never wait for the host."""
        recipe = self.recipe
        outputs, features = sample_views(self._sample, pixels, recipe.views, recipe.samples, xp=torch)
        outputs, features = outputs.float(), features.float()
        scores = class_scores(torch, outputs, recipe.classes, recipe.activation, single_output=recipe.single_output)
        draws, mean, variance, entropy, information = moments_with(torch, scores.double(), recipe.activation)

        unmeasured = torch.full_like(entropy, torch.nan)
        distance = self._known.distance(features) if self._known else unmeasured
        sharpness = sharpness_with(torch, pixels).double() if recipe.takes_sharpness else unmeasured
        are_probabilities = are_probabilities_with(torch, draws)
        others = torch.stack([entropy, information, distance, sharpness, are_probabilities.double()], dim=1)
        return [torch.cat([mean, variance, others], dim=1), draws.transpose(0, 1), features]

    def _sample(self, pixels: Tensor, span: range | None = None) -> Draws[Tensor]:
        if len(self._members) > 1:
            return sample_members(torch, self._members, pixels, span or range(self.recipe.samples))
        [(normalise, sampler)] = self._members
        return sampler(normalise(pixels), span)


class _Normaliser:
    def __init__(self, member: Member, device: torch.device) -> None:
        self.mean = torch.tensor(member.mean, dtype=torch.float32, device=device).view(-1, 1, 1)
        self.std = torch.tensor(member.std, dtype=torch.float32, device=device).view(-1, 1, 1)
        self.bgr = member.bgr

    def __call__(self, pixels: Tensor) -> Tensor:
        inputs = (pixels - self.mean) / self.std
        return inputs.flip(-3) if self.bgr else inputs


class _Known:
    """`KnownData` on a device. It works in float64, which no setting turns into TF32."""

    def __init__(self, known: KnownData, device: torch.device) -> None:
        self.centre, self.scale, self.axes, self.variances = (
            torch.tensor(part, dtype=torch.float64, device=device)
            for part in (known.centre, known.scale, known.axes, known.variances)
        )

    def distance(self, features: Tensor) -> Tensor:
        standard = (features - self.centre) / self.scale
        along = (standard @ self.axes.T).square()
        squared = (along / self.variances[:-1]).sum(1)
        if len(self.axes) < len(self.centre):
            elsewhere = (standard.square().sum(1) - along.sum(1)).clip(0)
            squared += elsewhere / self.variances[-1]
        return squared.sqrt()
