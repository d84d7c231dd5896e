"""Measurements. Run each from the repository root, with nothing else running."""
