"""ONNX file -> model. This needs no torch."""

import logging
from pathlib import Path

import numpy as np

from demur.arrays import Array
from demur.bundle import Architecture, Bundle
from demur.bundle.manifest import ONNX
from demur.compiling.foreign import ForeignGraph, read_model
from demur.compiling.last_layers import SQUASHING, add_dropout, nodes_after_the_last_layers, put_labels_first
from demur.compiling.plain_dropout import use_stored_statistics, with_plain_dropout
from demur.compiling.unsigned import make_weights_unsigned
from demur.errors import ModelError
from demur.images import Preprocessing, read_image
from demur.importing.checking import Imported, Original, probe_pictures
from demur.importing.onnx_metadata import lists_of_labels, stated_preprocessing
from demur.importing.request import ADDED_DROPOUT, Request, require_outputs_of_the_task, warn_of_added_dropout
from demur.runtime.moments import Activation

log = logging.getLogger(__name__)

HARSH = 50  # times an ordinary input, which drives logits far apart
ROUNDING = 1 / 255  # of each probability, where they are quantised


def import_onnx(file: Path, request: Request) -> Imported:
    original = ForeignGraph(read_model(file))
    # Left as they are, these two would make ONNX Runtime's own answers wrong.
    make_weights_unsigned(original.graph, original.input)
    if use_stored_statistics(original.graph):
        log.warning(
            "Its batch normalisation was exported in training mode, and is now set to use its stored statistics. "
            "The export may have moved those: it is safer to export with only the dropouts in training mode."
        )
    stated = stated_preprocessing(original.metadata, request.preprocessing, takes_bytes=original.takes_bytes)
    published = stated | original.input_settings()
    labels = request.labels_stated_in(lists_of_labels(original.metadata))
    manifest = request.manifest(Architecture(name=ONNX), published, labels)
    if not {"mean", "std"} & {*published, *request.preprocessing}:
        log.warning("This file does not say how images were normalised. If not from 0 to 1, pass --mean and --std.")

    graph = with_plain_dropout(original, manifest.input_shape)
    has_dropout = bool(graph.dropouts(manifest.input_shape))
    rate = request.dropout or (None if has_dropout else ADDED_DROPOUT)

    draws_pixels = manifest.as_task().draws_pixels
    if draws_pixels:
        for each in {id(one): one for one in (original, graph)}.values():
            put_labels_first(each, manifest.input_shape)
    outputs = _outputs_on_probes(graph, manifest.preprocessing, draws_pixels=draws_pixels)
    scores = np.moveaxis(outputs, 1, -1).reshape(-1, outputs.shape[1])  # a row for each probe, or each pixel of one
    manifest = request.with_outputs(manifest, outputs.shape[1], _activation(graph, scores, request.activation))
    manifest = manifest.with_architecture(dropout=rate)
    require_outputs_of_the_task(manifest, outputs)
    if rate and not has_dropout:
        add_dropout(graph, manifest.input_shape, rate, by_channel=draws_pixels)
        warn_of_added_dropout(rate)
    bundle = Bundle("model", manifest).with_arrays("weights", {ONNX: np.frombuffer(graph.serialised(), np.uint8)})
    # A graph that drops units as it stands has no one output to compare with.
    reference = graph if original.is_random(manifest.input_shape) else original
    return Imported(bundle, Original("ONNX Runtime", reference.as_it_stands(), graph.tolerance))


def _outputs_on_probes(graph: ForeignGraph, preprocessing: Preprocessing, *, draws_pixels: bool) -> Array:
    """[probes, classes], or [probes, classes, height, width]"""
    pictures = [preprocessing.normalise(read_image(each, preprocessing)) for _, each in probe_pictures(preprocessing)]
    forward = graph.as_it_stands()
    ordinary = [forward(picture[None]) for picture in pictures]
    is_a_map = np.squeeze(ordinary[0]).ndim > 1
    if (is_a_map and not draws_pixels) or ordinary[0].dtype.kind != "f":
        raise ModelError(
            f"The graph gives {ordinary[0].dtype} of {ordinary[0].shape} for one image, not a floating-point score for "
            "each class. If it is quantised, export it with float outputs. If it draws a mask, pass --task mask."
        )
    harsh = [forward(scale * picture[None]) for picture in pictures[:2] for scale in (HARSH, -HARSH)]
    finite = [scores for scores in harsh if np.isfinite(scores).all()]  # half precision may overflow
    shape = (-1, *ordinary[0].shape[-2:]) if is_a_map else (-1,)
    return np.array([scores.reshape(shape) for scores in ordinary + finite], np.float32)


def _activation(graph: ForeignGraph, outputs: Array, asked: Activation | None) -> Activation | None:
    """A second softmax or sigmoid would distort every answer, and none at all would report logits."""
    are_bounded = outputs.min() >= 0 and outputs.max() <= 1 + ROUNDING
    sums, slack = outputs.sum(1), min(0.5, ROUNDING * outputs.shape[1])
    add_up = outputs.shape[1] > 1 and np.allclose(sums, 1, rtol=0, atol=slack)
    # Sigmoid scores add up to nothing in particular. Weak logits can lie between 0 and 1 too, but nothing bounds them.
    are_squashed = any(node.op_type in SQUASHING for node in nodes_after_the_last_layers(graph))
    if are_bounded and (add_up or are_squashed):
        if asked not in (None, "none"):
            raise ModelError("The network already ends in probabilities. Leave out --activation.")
        return "none"
    if outputs.min() >= 0 and are_squashed and np.allclose(sums, 100, rtol=slack):
        raise ModelError("The network ends in percentages. Export it with probabilities or logits.")
    if asked == "none" and not are_bounded:
        raise ModelError("The network does not end in probabilities. Leave out --activation.")
    return asked
