"""What T samples of a segmentation network say about one image.

The samples are added up as they come. Only sums for each pixel stay, so memory does not grow with T.
"""

import math
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.errors import ModelError
from demur.runtime.moments import MAX_PROBABILITY, Activation


class Outline(NamedTuple):
    """At the size of the network's output. Each figure is that of the label for which it is worst."""

    mean: Array  # [labels, side, side], the probabilities. Label 0 is the background.
    variance: Array  # [side, side], the largest of any label's
    agreement: float  # the Dice between two samples, pooled over all pairs
    expected_dice: float  # if each pixel's truth were drawn from its probabilities


class OutlineSums:
    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._samples = 0
        # Each is [outputs, pixels] from the first samples on. A single output scores label 1 against the background.
        self._mean = self._squares = self._votes = np.zeros((1, 1), np.float32)
        self._shares: list[Floats] = []

    def add(self, outputs: Array) -> None:
        """[samples, outputs, pixels]. Means and squared deviations are merged as by Chan, Golub and LeVeque (1979)."""
        with np.errstate(all="ignore"):
            probabilities = _probabilities(outputs, self._activation)
            self._count_votes(probabilities)
            mean = probabilities.mean(0)
            deviations, shift = probabilities - mean, mean - self._mean
            before, added = self._samples, len(outputs)
            self._samples = before + added
            squares = np.einsum("top,top->op", deviations, deviations)
            self._squares = self._squares + squares + shift**2 * (before * added / self._samples)
            self._mean = self._mean + shift * (added / self._samples)

    @property
    def shares(self) -> Floats:
        """[samples, labels]: how much of the image each sample gives each label. NaN where it gave no probabilities."""
        return _with_background(np.concatenate(self._shares).T).T

    def outline(self) -> Outline:
        mean, shares = _with_background(self._mean), self.shares
        side, answer = math.isqrt(mean.shape[1]), mean.argmax(0)
        votes = self._votes[1 - len(mean) :].astype(np.float64)  # without the background's

        agreements, expected_dices = [], []
        for label in range(1, len(mean)):
            inside, probabilities = answer == label, mean[label]
            if inside.any():
                agreements.append(_pooled_dice(votes[label - 1], self._samples))
                expected_dices.append(2 * probabilities[inside].sum() / (inside.sum() + probabilities.sum()))
            else:  # to leave a label out has a Dice of 1 if it is truly absent, and otherwise of 0
                agreements.append(float((shares[:, label] == 0).mean()))
                expected_dices.append(1 - probabilities.max())
        variance = (self._squares / self._samples).max(0).reshape(side, side)
        return Outline(mean.reshape(-1, side, side), variance, min(agreements), float(min(expected_dices)))

    def _count_votes(self, probabilities: Array) -> None:
        outputs = probabilities.shape[1]
        votes = probabilities > 0.5 if outputs == 1 else probabilities.argmax(1)[:, None] == np.arange(outputs)[:, None]
        self._votes = self._votes + votes.sum(0, np.uint16)
        shares = votes.sum(2, np.uint32) / votes.shape[2]
        are_probabilities = probabilities.min() >= 0 and probabilities.max() <= MAX_PROBABILITY
        self._shares.append(shares if are_probabilities else shares * np.nan)


def as_maps(outputs: Array, count: int) -> Array:
    """A network's outputs for one image, [T, ...], as [T, count, side, side]. Some engines flatten them."""
    side = math.isqrt(outputs[0].size // count)
    shape = (count, side, side)
    fitting = [shape, (math.prod(shape),), *([shape[1:]] if count == 1 else [])]
    if side < 2 or outputs.shape[1:] not in fitting:
        raise ModelError(
            f"The network gives {tuple(outputs.shape[1:])} for an image. For these labels, a mask needs "
            f"({count}, height, width), and square like the input."
        )
    return outputs.reshape(len(outputs), *shape)


def _probabilities(outputs: Array, activation: Activation) -> Array:
    if activation == "sigmoid":  # by way of tanh, which takes a third of the time
        halves: Array = np.tanh(outputs * np.float32(0.5))
        halves *= 0.5
        halves += 0.5
        return halves
    if activation == "softmax":
        weights = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(weights / weights.sum(1, keepdims=True))
    return outputs


def _with_background(by_output: np.ndarray) -> np.ndarray:
    return np.concatenate([1 - by_output, by_output]) if len(by_output) == 1 else by_output


def _pooled_dice(votes: Floats, samples: int) -> float:
    """A pixel with v votes lies in the overlap of v (v - 1) ordered pairs of samples, so no pair need be compared."""
    overlaps, sizes = (votes * (votes - 1)).sum(), (samples - 1) * votes.sum()
    return float(overlaps / sizes) if sizes else 0
