"""ONNX file -> model. This needs no torch."""

import logging
from pathlib import Path

import numpy as np

from demur.bundle import Architecture, Bundle
from demur.bundle.manifest import ONNX
from demur.compiling.foreign import ForeignGraph
from demur.errors import ModelError
from demur.importing.request import ADDED_DROPOUT, Request, require_label_count, warn_of_added_dropout
from demur.runtime.moments import Activation

log = logging.getLogger(__name__)


def import_onnx(file: Path, request: Request) -> Bundle:
    graph = ForeignGraph.read(file)
    rate = request.dropout or (None if graph.dropouts() else ADDED_DROPOUT)
    manifest = request.manifest(Architecture(name=ONNX, dropout=rate), graph.input_settings())
    if rate and not graph.dropouts():
        warn_of_added_dropout(rate)
    if not {"mean", "std"} & set(request.preprocessing):
        log.warning("An ONNX file does not say how images were normalised. If not from 0 to 1, pass --mean and --std.")

    classes = graph.class_count(manifest.input_shape)
    single_output = classes == 1 and len(manifest.labels) == 2
    activation = _activation(graph, request.activation, single_output=single_output)
    manifest = manifest.replace(activation=activation).with_architecture(single_output=single_output)
    require_label_count(manifest, classes)
    return Bundle("model", manifest).with_arrays("weights", {ONNX: np.frombuffer(graph.serialised(), np.uint8)})


def _activation(graph: ForeignGraph, asked: Activation | None, *, single_output: bool) -> Activation:
    """A second softmax or sigmoid would distort every answer, and none at all would report logits."""
    if graph.ends_in_probabilities():
        if asked not in (None, "none"):
            raise ModelError("The network already ends in probabilities. Leave out --activation.")
        return "none"
    if asked == "none":
        raise ModelError("The network does not end in probabilities. Leave out --activation.")
    return asked or ("sigmoid" if single_output else "softmax")
