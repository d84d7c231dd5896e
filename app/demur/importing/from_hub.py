"""Import from the Hugging Face hub, or from a folder of the same form: timm's models and those of transformers."""

import json
import logging
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.utils.tqdm import disable_progress_bars

from demur.bundle import Architecture, Bundle, Manifest
from demur.errors import ModelError, first_line
from demur.extras import needs_torch
from demur.importing.from_checkpoint import fit_weights, has_dropout
from demur.importing.reading import StateDict, choose_weights, read_weight_sets
from demur.importing.request import ADDED_DROPOUT, Request
from demur.networks import published_preprocessing
from demur.networks.catalogue import timm_preprocessing

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # as Pillow numbers them
UNSUPPORTED_STEPS = ("do_flip_channel_order", "rescale_offset", "include_top", "do_pad")
SQUASHED_FROM = 384  # ConvNeXt's processor crops only smaller inputs
NOT_OF_THE_NETWORK = {
    "model_type",
    "id2label",
    "label2id",
    "auto_map",
    "_name_or_path",
    "architectures",
    "dtype",
    "transformers_version",
}


def import_from_hub(name: str, request: Request) -> Bundle:
    """`name` is OWNER/MODEL, perhaps with @REVISION."""
    repository, _, revision = name.partition("@")
    disable_progress_bars()
    try:
        folder = Path(huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=[CONFIG]))
        for weights in WEIGHTS:
            wanted = [weights, "*.index.json", "preprocessor_config.json"]
            huggingface_hub.snapshot_download(repository, revision=folder.name, allow_patterns=wanted)
            if any(folder.glob(weights)):
                break
    except Exception as error:  # from the hub, or from the HTTP library under it
        raise ModelError(
            f"{name} is no file or folder here, and the Hugging Face hub did not give it ({first_line(error)[:150]}). "
            "Check the name, or download it and import its folder."
        ) from error
    return import_hub_folder(folder, request).with_manifest(origin=f"{repository}@{folder.name}")


def import_hub_folder(folder: Path, request: Request) -> Bundle:
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"Cannot read {folder / CONFIG} ({first_line(error)}). Import the weights file with --arch."
        ) from None
    if not any(file for pattern in WEIGHTS for file in folder.glob(pattern)):
        raise ModelError(f"{folder} holds no {' or '.join(WEIGHTS)}. Import its weights file with --arch.")
    read = _of_timm if "architecture" in config else _of_transformers
    manifest, state = read(folder, config, request)
    if request.dropout is None and not has_dropout(manifest, manifest.new_network()):
        manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
    return fit_weights(state, manifest, request, prefix=None)


def _of_timm(folder: Path, config: dict[str, Any], request: Request) -> tuple[Manifest, StateDict]:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    name, own = f"timm:{config['architecture']}", config.get("pretrained_cfg", config)
    published = timm_preprocessing(own) if "input_size" in own else published_preprocessing(name)
    labels = config.get("label_names") or config.get("labels") or own.get("label_names")
    if not labels and (subset := infer_imagenet_subset({"num_classes": config.get("num_classes")})):
        labels = ImageNetInfo(subset).label_descriptions(detailed=False)
    options = config.get("model_args", {}) | {key: config[key] for key in ("global_pool",) if key in config}
    options = {key: value for key, value in options.items() if key not in ("num_classes", "in_chans")}
    architecture = Architecture(name=name, dropout=request.dropout, options=options | request.arch_options)
    weights = next(file for pattern in WEIGHTS for file in sorted(folder.glob(pattern)))
    manifest = request.manifest(architecture, published, labels or ())
    return manifest, choose_weights(read_weight_sets(weights), request.weights)


def _of_transformers(folder: Path, config: dict[str, Any], request: Request) -> tuple[Manifest, StateDict]:
    with needs_torch("Importing a model of transformers"):
        import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"transformers has no model of the type {config.get('model_type')!r}, and Demur runs no remote code. "
            "Export it to ONNX, and import that."
        )
    try:
        # It knows what each of its models' keys used to be called.
        network, loading = transformers.AutoModelForImageClassification.from_pretrained(
            folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:
        raise ModelError(f"transformers cannot load it as an image classifier: {first_line(error)[:200]}") from error
    if missing := sorted(loading["missing_keys"]):
        raise ModelError(
            f"It is no trained classifier: {missing[:3]} are missing. Fine-tune it, and import the result."
        )

    complete = json.loads(network.config.to_json_string())  # with the defaults that the file leaves out
    options = {key: value for key, value in complete.items() if key not in NOT_OF_THE_NETWORK}
    architecture = Architecture(
        name=f"transformers:{config['model_type']}", dropout=request.dropout, options=options | request.arch_options
    )
    labels = [network.config.id2label[number] for number in range(network.config.num_labels)]
    is_multi_label = config.get("problem_type") == "multi_label_classification" and request.activation is None
    fields = {"activation": "sigmoid"} if is_multi_label else {}
    published = {"channels": config.get("num_channels", 3)} | _processing(folder)
    return request.manifest(architecture, published, labels, **fields), dict(network.state_dict())


def _processing(folder: Path) -> dict[str, Any]:
    """The `Preprocessing` fields that do what the model's image processor does."""
    import transformers

    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        settings = json.loads(processor.to_json_string())
    except (OSError, ValueError):
        log.warning(
            "It has no image processor that transformers knows. Pass --size, --mean and --std as it was trained."
        )
        return {}
    if step := next(filter(settings.get, UNSUPPORTED_STEPS), None):
        raise ModelError(f"Its image processor also does {step}, which Demur cannot. Export both to one ONNX file.")
    return _resizing(settings) | _normalising(settings)


def _resizing(settings: dict[str, Any]) -> dict[str, Any]:
    resized = settings["size"].get("shortest_edge") or settings["size"]["height"]
    fields = {"size": resized, "interpolation": FILTERS.get(settings.get("resample", 0), "bilinear")}
    if settings.get("do_center_crop"):
        cropped = settings["crop_size"]["height"]
        fields |= {"size": cropped, "crop": min(1, cropped / resized)}
    elif settings.get("crop_pct") and resized < SQUASHED_FROM:
        fields["crop"] = settings["crop_pct"]
    return fields


def _normalising(settings: dict[str, Any]) -> dict[str, list[float]]:
    """For values from 0 to 1, the processor computes (scale x value - mean) / std."""
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)

    def unscaled(values: float | list[float]) -> list[float]:
        return [round(value / scale, 8) for value in (values if isinstance(values, list) else [values])]

    return {"mean": unscaled(mean), "std": unscaled(std)}
