"""Run ONNX graphs on the CPU."""

import os

import joblib
import torch
from torch import Tensor

from demur.sampling.engines import SplitEngine

# ONNX Runtime reports usage to its makers unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    return int(joblib.cpu_count())


class Session:
    """Tensors in, tensors out, with no copies. Safe to call from several threads."""

    def __init__(self, graph: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised as well
        # Idle threads spin only from one layer to the next. Longer, they would take cores from other requests.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "20")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._names = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        feed = {name: tensor.numpy() for name, tensor in zip(self._names, inputs, strict=True)}
        return [torch.from_numpy(output) for output in self._session.run(None, feed)]


def onnx_engine(trunk: bytes, sampled: bytes, threads: int | None) -> SplitEngine:
    threads = threads or usable_cores()
    rest = Session(sampled, threads)
    return SplitEngine("onnx", Session(trunk, threads), lambda crossing, masks: rest(*crossing, *masks)[0])
