"""The fixed dropout masks."""

import math
from collections.abc import Sequence

import numpy as np

from demur.arrays import Array
from demur.runtime.anatomy import Site


def draw_masks(sites: Sequence[Site], seed: int, start: int, stop: int) -> list[Array]:
    """Masks `start` to `stop` of each site, as [samples, *site.shape], scaled as dropout scales them.

    Mask t is the t-th stretch of PCG64's raw stream for (seed, site). NumPy keeps that stream stable,
    so certificates outlive upgrades. Any change here voids every certificate ever issued.
    """
    masks = []
    for index, site in enumerate(sites):
        units = math.prod(site.shape)
        stream = np.random.PCG64([seed, index])
        stream.advance(start * units)
        kept = stream.random_raw((stop - start) * units) >= int(site.rate * 2**64)
        scale = np.float32(1 / (1 - site.rate) if site.rate < 1 else 0)
        masks.append((kept * scale).reshape(stop - start, *site.shape))
    return masks


def fixed_noise(*shape: int) -> Array:
    """Values from 0 to 1 that are the same on every machine and in every release."""
    return (np.random.PCG64(0).random_raw(shape) / 2**64).astype(np.float32)
