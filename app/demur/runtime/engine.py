"""Run a compiled graph in ONNX Runtime, on the CPU.

A graph takes B images and then T masks for each dropout site, and returns outputs of [T, B, ...] and
features of [B, features]. Its metadata holds its anatomy, and the identity of the network that it came from.
"""

import os
from collections.abc import Iterable

import numpy as np

from demur.arrays import Array
from demur.errors import GraphError, first_line
from demur.processes import usable_cores
from demur.runtime.anatomy import Anatomy
from demur.runtime.sampler import Draws

# ONNX Runtime reports usage to its makers unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

ANATOMY_KEY, IDENTITY_KEY = "demur.anatomy", "demur.identity"


def session_on_one_thread(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxEngine:
    """Safe to call from several threads."""

    name = "onnx"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.graph = graph  # the session holds on to it anyway
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        options.log_severity_level = 4  # errors are raised as well
        # Idle threads spin only from one layer to the next. Longer, they would take cores from other requests.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                graph,
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
                disabled_optimizers=["QDQPropagationTransformer"],  # it aborts the process on what a Loop reads
            )
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.anatomy, self.identity = Anatomy.from_json(metadata[ANATOMY_KEY]), metadata[IDENTITY_KEY]
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise GraphError(first_line(error)) from error
        self._names = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, inputs: Array, chunks: Iterable[list[Array]]) -> Draws[Array]:
        parts = []
        for masks in chunks:
            outputs, features = self._session.run(None, dict(zip(self._names, [inputs, *masks], strict=True)))
            parts.append(outputs)
        return Draws(outputs if len(parts) == 1 else np.concatenate(parts), features)
