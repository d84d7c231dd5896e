"""The sigmoid of many numbers. ONNX Runtime's takes a fifth of NumPy's time, which for a mask is much of the whole."""

from functools import cache
from pathlib import Path
from typing import Any

from demur.arrays import Array

GRAPH = Path(__file__).with_suffix(".onnx")  # one Sigmoid node. It is stored, since importing onnx is slow.


def sigmoid(logits: Array) -> Array:
    """To within 1e-6. A NaN may come out as a number."""
    probabilities: Array = _session().run(None, {"x": logits.ravel()})[0]
    return probabilities.reshape(logits.shape)


@cache
def _session() -> Any:
    from demur.runtime.engine import session_on_one_thread  # not at the top: a GPU machine may lack ONNX Runtime

    return session_on_one_thread(GRAPH.read_bytes())
