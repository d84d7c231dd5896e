"""What T samples say about each input."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Floats
from demur.errors import ModelError

Activation = Literal["softmax", "sigmoid", "none"]
TINY = 1e-300
MAX_PROBABILITY = 1 + 1e-6  # a network's own softmax may round up


class Moments(NamedTuple):
    draws: Floats  # [T, B, classes], the probabilities of each sample
    mean: Floats  # [B, classes]
    variance: Floats  # [B, classes], divided by T
    entropy: Floats  # [B], of the mean, in nats
    mutual_information: Floats  # [B], the part of the entropy on which the samples disagree


def class_moments(outputs: NDArray[Any], activation: Activation = "softmax") -> Moments:
    """Moments of [T, B, classes] outputs, in float64: a float32 softmax is exactly 1 at a logit gap of 17."""
    with np.errstate(all="ignore"):
        return Moments(*moments_with(np, outputs.astype(np.float64), activation))


def finding_moments(outputs: NDArray[Any], activation: Activation) -> Moments:
    """Each of [T, B, findings] is a class against its absence, so the entropies are [B, findings] too."""

    def entropy(present: Floats) -> Floats:
        absent = 1 - present
        return np.asarray(-present * np.log(present.clip(TINY)) - absent * np.log(absent.clip(TINY)))

    with np.errstate(all="ignore"):
        scores = outputs.astype(np.float64)
        draws = scores if activation == "none" else 1 / (1 + np.exp(-scores))
        mean, variance = mean_and_variance(draws)
        total = entropy(mean)
        return Moments(draws, mean, variance, total, (total - entropy(draws).mean(0)).clip(0))


def class_scores(xp: Any, outputs: Any, classes: int, activation: Activation, *, single_output: bool) -> Any:
    """A network's outputs, [T, B, ...], as [T, B, classes]. A single output scores the second of two classes."""
    width = 1 if single_output else classes
    if math.prod(outputs.shape[2:]) != width:
        raise ModelError(f"The model has {width} labels but outputs of {tuple(outputs.shape[2:])}.")
    scores = outputs.reshape(*outputs.shape[:2], width)
    if not single_output:
        return scores
    first = 1 - scores if activation == "none" else -scores
    return xp.concatenate([first, scores], axis=-1)


def mean_and_variance(draws: Any) -> tuple[Any, Any]:
    mean = draws.mean(0)
    return mean, ((draws - mean) ** 2).mean(0)


def moments_with(xp: Any, outputs: Any, activation: Activation) -> tuple[Any, ...]:
    """`xp` is numpy or torch, whichever `outputs` belongs to."""

    def entropy(shares: Any) -> Any:
        return -(shares * xp.log(shares.clip(TINY))).sum(-1)

    if activation == "softmax":
        weights = xp.exp(outputs - xp.amax(outputs, -1, keepdims=True))
    else:
        weights = 1 / (1 + xp.exp(-outputs.clip(-700))) if activation == "sigmoid" else outputs
    shares = weights / weights.sum(-1, keepdims=True)
    draws = shares if activation == "softmax" else weights  # other scores sum to one only for the entropy
    total = entropy(shares.mean(0))
    return draws, *mean_and_variance(draws), total, (total - entropy(shares).mean(0)).clip(0)
