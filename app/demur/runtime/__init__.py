"""T Monte Carlo dropout samples of a compiled network. NumPy in, NumPy out."""
