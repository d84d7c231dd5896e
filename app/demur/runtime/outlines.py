"""What T samples of a segmentation network say about one image.

The samples are added up as they come. Only sums for each pixel stay, so memory does not grow with T.
"""

import math
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.errors import ModelError
from demur.runtime.moments import MAX_PROBABILITY, Activation
from demur.runtime.sigmoid import sigmoid


class Outline(NamedTuple):
    """At the size of the network's output. Each figure is that of the label for which it is worst."""

    mean: Array  # [labels, side, side], the probabilities. Label 0 is the background.
    variance: Array  # [side, side], the largest of any label's
    agreement: float  # the Dice between two samples, pooled over all pairs
    expected_dice: float  # if each pixel's truth were drawn from its probabilities


class OutlineSums:
    """Passes over all the samples' pixels are most of what sampling costs, so there are as few as will do."""

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._samples = 0
        # Each is [outputs, pixels] from the first samples on. A single output scores label 1 against the background.
        self._total = self._total_of_squares = self._votes = np.zeros((1, 1))
        self._shares: list[Floats] = []

    def add(self, outputs: Array) -> None:
        """[samples, outputs, pixels]"""
        count, pixels = outputs.shape[1:]
        with np.errstate(all="ignore"):
            probabilities = _probabilities(outputs, self._activation)
            self._total = self._total + probabilities.sum(0)
            self._total_of_squares = self._total_of_squares + np.einsum("top,top->op", probabilities, probabilities)
        votes = probabilities > 0.5 if count == 1 else probabilities.argmax(1)[:, None] == np.arange(count)[:, None]
        self._samples += len(outputs)
        self._votes = self._votes + votes.view(np.uint8).sum(0, np.uint16)

        shares = np.bitwise_count(np.packbits(votes, axis=2)).sum(2, np.uint32) / pixels
        in_range = self._activation != "none" or 0 <= outputs.min() <= outputs.max() <= MAX_PROBABILITY
        self._shares.append(shares if in_range and np.isfinite(outputs).all() else shares * np.nan)

    @property
    def shares(self) -> Floats:
        """[samples, labels]: how much of the image each sample gives each label. NaN where it gave no probabilities."""
        return _with_background(np.concatenate(self._shares).T).T

    def outline(self) -> Outline:
        of_outputs = self._total / self._samples
        # This form loses about 1e-6 to rounding, which no grey of the variance map could show.
        variance = (self._total_of_squares / self._samples - of_outputs**2).max(0).clip(0)
        mean = _with_background(of_outputs).astype(np.float32)
        likeliest, votes = mean.max(0), self._votes[1 - len(mean) :]  # without the background's

        agreements, expected_dices = [], []
        for label in range(1, len(mean)):
            probabilities = mean[label]
            inside = (probabilities == likeliest) & (probabilities > mean[0])
            if area := np.count_nonzero(inside):
                agreements.append(_pooled_dice(votes[label - 1], self._samples))
                expected_dices.append(2 * probabilities.sum(where=inside) / (area + probabilities.sum()))
            else:  # to leave a label out has a Dice of 1 if it is truly absent, and otherwise of 0
                agreements.append(float((self.shares[:, label] == 0).mean()))
                expected_dices.append(1 - probabilities.max())
        side = math.isqrt(len(variance))
        maps = mean.reshape(-1, side, side), variance.astype(np.float32).reshape(side, side)
        return Outline(*maps, agreement=min(agreements), expected_dice=float(min(expected_dices)))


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
    if activation == "sigmoid":
        return sigmoid(outputs)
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
