"""Read a folder that holds an image classifier of transformers."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from demur.arrays import Array
from demur.bundle import Architecture, Manifest
from demur.errors import ModelError, first_line
from demur.extras import needs_torch
from demur.importing.checking import Original, Prepare, check_preprocessing
from demur.importing.observing import observed_preprocessing
from demur.importing.reading import StateDict, refuse_adapters
from demur.importing.request import Request
from demur.networks.outputs import scores_of

log = logging.getLogger(__name__)

NOT_OF_THE_NETWORK = {
    "model_type",
    "id2label",
    "label2id",
    "auto_map",
    "_name_or_path",
    "dtype",
    "transformers_version",
}


def read_transformers(folder: Path, config: dict[str, Any], request: Request) -> tuple[Manifest, StateDict, Original]:
    with needs_torch("Importing a model of transformers"):
        import transformers

    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"transformers has no model of the type {config.get('model_type')!r}, and Demur runs no remote code. "
            "Export it to ONNX, and import that."
        )
    if config.get("problem_type") == "regression":
        raise ModelError("It was trained for regression, so its outputs are no scores of classes.")
    network = load_classifier(folder)
    complete = json.loads(network.config.to_json_string())  # with the defaults that the file leaves out
    options = {key: value for key, value in complete.items() if key not in NOT_OF_THE_NETWORK}
    architecture = Architecture(
        name=f"transformers:{config['model_type']}", dropout=request.dropout, options=options | request.arch_options
    )
    labels = request.labels_stated_in([config.get("id2label"), config.get("label2id"), network.config.id2label])
    is_multi_label = config.get("problem_type") == "multi_label_classification" and request.activation is None
    fields = {"activation": "sigmoid"} if is_multi_label else {}

    manifest = manifest_by_its_processor(folder, architecture, config.get("num_channels", 3), labels, request, **fields)
    return manifest, dict(network.state_dict()), as_original("transformers", network)


def manifest_by_its_processor(
    folder: Path, architecture: Architecture, channels: int, labels: Sequence[str], request: Request, **fields: Any
) -> Manifest:
    prepare = _processor_in(folder)
    published = preprocessing_of(prepare, channels, request) if prepare else {"channels": channels}
    manifest = request.manifest(architecture, published, labels, **fields)
    if prepare:
        check_preprocessing(manifest.preprocessing, prepare, "transformers", request)
    return manifest


def load_classifier(folder: Path) -> Any:
    """transformers knows what each of its models' keys used to be called."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, loading = transformers.AutoModelForImageClassification.from_pretrained(
            folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:
        raise ModelError(f"transformers cannot load it as an image classifier: {first_line(error)[:200]}") from error
    refuse_adapters(loading["unexpected_keys"])
    if missing := sorted(loading["missing_keys"]):
        raise ModelError(
            f"It is no trained classifier: {missing[:3]} are missing. Fine-tune it, and import the result."
        )
    return network


def as_original(library: str, network: nn.Module) -> Original:
    @torch.no_grad()
    def forward(inputs: Array) -> Array:
        return scores_of(network(torch.tensor(inputs))).numpy()

    return Original(library, forward)


def as_function(processor: Any) -> Prepare:
    def prepare(picture: Image.Image) -> Array:
        [planes] = processor(picture, return_tensors="pt")["pixel_values"]
        return np.asarray(planes, np.float32)

    return prepare


def preprocessing_of(prepare: Prepare, channels: int, request: Request) -> dict[str, Any]:
    try:
        with np.errstate(all="raise"):
            return observed_preprocessing(prepare, channels)
    except Exception as error:  # the processor's own, or ours at what it returns
        if request.changes_the_preprocessing:
            return {"channels": channels}
        raise ModelError(
            f"Its image processor does more than resize, crop and normalise ({first_line(error)[:120]}). "
            "Pass --size, --mean and --std if those would do, or export both as one ONNX file."
        ) from error


def _processor_in(folder: Path) -> Prepare | None:
    import transformers

    try:
        return as_function(transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False))
    except (OSError, ValueError):
        log.warning(
            "It has no image processor that transformers knows. Pass --size, --mean and --std as it was trained."
        )
        return None
