"""Read before any test imports NumPy or torch."""

import os

# The tests' arrays are tiny, and a pool's idle threads would spin for longer than the work takes.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
