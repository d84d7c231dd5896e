"""The link between weight decay and noise precision, from Gal and Ghahramani (2016)."""

import math

import torch
from torch import Tensor


def tau_from_weight_decay(weight_decay: float, *, dropout_rate: float, length_scale: float, num_data: int) -> float:
    """The noise precision, tau = (1 - p) l^2 / (2 N lambda)."""
    return (1 - dropout_rate) * length_scale**2 / (2 * num_data * weight_decay)


def weight_decay_from_tau(tau: float, *, dropout_rate: float, length_scale: float, num_data: int) -> float:
    """The same relation, solved for lambda."""
    return (1 - dropout_rate) * length_scale**2 / (2 * num_data * tau)


def predictive_log_likelihood(samples: Tensor, targets: Tensor, tau: float) -> Tensor:
    """For each row, the log density of its target under T Gaussians of precision tau around the samples.

    `samples` is [T, batch, outputs]. `targets` is [batch, outputs], or [batch] for one output.
    """
    count, batch = samples.shape[:2]
    targets = targets.to(samples.device).reshape(samples[0].shape)
    errors = (samples.double() - targets).reshape(count, batch, -1)
    log_mean_kernel = torch.logsumexp(-0.5 * tau * errors.square().sum(-1), dim=0) - math.log(count)
    log_normaliser = 0.5 * errors.shape[-1] * math.log(tau / (2 * math.pi))
    return log_mean_kernel + log_normaliser
