"""Architectures, and the way from an architecture's name to an `nn.Module`."""

from demur.extras import needs_torch

with needs_torch("demur.networks"):
    from demur.networks.catalogue import build_network, classifier_of, published_preprocessing
    from demur.networks.cnn import BayesianCNN, CompactCNN, FourBlockCNN
    from demur.networks.mlp import BayesianMLP
    from demur.networks.unet import CompactUNet

__all__ = [
    "BayesianCNN",
    "BayesianMLP",
    "CompactCNN",
    "CompactUNet",
    "FourBlockCNN",
    "build_network",
    "classifier_of",
    "published_preprocessing",
]
