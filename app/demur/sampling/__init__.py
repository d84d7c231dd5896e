"""Find a torch network's dropouts, split it there, and sample it or compile it for the runtime."""

from demur.extras import needs_torch
from demur.runtime.options import SamplerOptions
from demur.runtime.sampler import Draws

with needs_torch("demur.sampling"):
    from demur.sampling.inference import MCDropoutInference, MCOutput
    from demur.sampling.loading import load_sampler
    from demur.sampling.moments import Moments, class_moments
    from demur.sampling.sampler import Sampler

__all__ = [
    "Draws",
    "MCDropoutInference",
    "MCOutput",
    "Moments",
    "Sampler",
    "SamplerOptions",
    "class_moments",
    "load_sampler",
]
