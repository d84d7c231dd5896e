"""Training with dropout: the general `Trainer`, and the recipe behind `demur train`."""

from demur.extras import needs_torch

with needs_torch("Training"):
    import accelerate  # noqa: F401
    import torch  # noqa: F401
