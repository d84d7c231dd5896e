"""The kinds of NumPy array that every part passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]  # what a network takes and gives
Floats = NDArray[np.float64]  # probabilities and statistics
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]  # numbers of images, classes or units
Arrays = dict[str, NDArray[Any]]  # by name, as safetensors stores them


def as_int64(digest: bytes) -> int:
    """The start of a hash, as a model's record of its images holds it."""
    return int.from_bytes(digest[:8], "little", signed=True)


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """What `with_prefix` has put there."""
    start = f"{prefix}/"
    return {name.removeprefix(start): values for name, values in arrays.items() if name.startswith(start)}
