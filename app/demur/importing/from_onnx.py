"""ONNX file -> model. This needs no torch."""

import logging
from pathlib import Path

import numpy as np

from demur.bundle import Architecture, Bundle
from demur.bundle.manifest import ONNX
from demur.errors import ModelError
from demur.importing.request import ADDED_DROPOUT, Request, require_label_count, warn_of_added_dropout
from demur.runtime.foreign import ForeignGraph

log = logging.getLogger(__name__)


def import_onnx(file: Path, request: Request) -> Bundle:
    graph = ForeignGraph.read(file)
    rate = request.dropout or (None if graph.dropouts() else ADDED_DROPOUT)
    manifest = request.manifest(Architecture(name=ONNX, dropout=rate), graph.input_settings())
    if rate and not graph.dropouts():
        warn_of_added_dropout(rate)
    if not {"mean", "std"} & set(request.preprocessing):
        log.warning("An ONNX file does not say how images were normalised. If not from 0 to 1, pass --mean and --std.")

    classes, has_its_own = graph.class_count(manifest.input_shape), graph.ends_in_probabilities()
    if request.activation and (request.activation == "none") != has_its_own:
        raise ModelError(
            f"The network {'already ends' if has_its_own else 'does not end'} in probabilities. Leave out --activation."
        )
    is_single = classes == 1 and len(manifest.labels) == 2
    activation = request.activation or ("none" if has_its_own else "sigmoid" if is_single else "softmax")
    manifest = manifest.replace(activation=activation).with_architecture(single_output=is_single)
    require_label_count(manifest, classes)
    return Bundle("model", manifest).with_arrays("weights", {ONNX: np.frombuffer(graph.serialised(), np.uint8)})
