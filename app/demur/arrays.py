"""The kinds of NumPy array that every part passes around."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]  # what a network takes and gives
Floats = NDArray[np.float64]  # probabilities and statistics
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]  # numbers of images, classes or units
