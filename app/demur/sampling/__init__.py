"""T Monte Carlo dropout samples of a network. Importing this needs only torch and NumPy."""

from demur.sampling.engines import Draws
from demur.sampling.inference import MCDropoutInference, MCOutput
from demur.sampling.loading import SamplerOptions, load_sampler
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
