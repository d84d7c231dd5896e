"""Training with dropout: the general `Trainer`, and the recipe behind `demur train`."""
