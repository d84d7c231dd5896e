"""Import from the Hugging Face hub, or a folder of that form: as timm, transformers and SMP save theirs."""

import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub
from huggingface_hub.utils.tqdm import disable_progress_bars

from demur.errors import ModelError, first_line
from demur.importing.checking import Imported
from demur.importing.from_checkpoint import fit_weights, has_dropout, import_checkpoint
from demur.importing.from_timm import read_timm
from demur.importing.from_transformers import read_transformers
from demur.importing.reading import MERGE_THE_ADAPTER
from demur.importing.request import ADDED_DROPOUT, Request

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
SMP_CLASS = "_model_class"  # as segmentation-models-pytorch saves a folder
NOT_SMP_OPTIONS = (SMP_CLASS, "classes", "in_channels", "encoder_weights")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def import_from_hub(name: str, request: Request) -> Imported:
    """`name` is OWNER/MODEL, perhaps with @REVISION."""
    repository, _, revision = name.partition("@")
    disable_progress_bars()
    try:
        configs = [CONFIG, ADAPTER_CONFIG]
        folder = Path(huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=configs))
        for weights in WEIGHTS:
            wanted = [weights, "*.index.json", "*processor_config.json"]
            huggingface_hub.snapshot_download(repository, revision=folder.name, allow_patterns=wanted)
            if any(folder.glob(weights)):
                break
    except Exception as error:  # from the hub, or from the HTTP library under it
        raise ModelError(
            f"{name} is no file or folder here, and the Hugging Face hub did not give it ({first_line(error)[:150]}). "
            "Check the name, or download it and import its folder."
        ) from error
    imported = import_hub_folder(folder, request)
    return replace(imported, bundle=imported.bundle.with_manifest(origin=f"{repository}@{folder.name}"))


def import_hub_folder(folder: Path, request: Request) -> Imported:
    if (folder / ADAPTER_CONFIG).exists():  # even beside its base model, which would load without it
        raise ModelError(f"{folder} holds an adapter, such as LoRA, which is no whole model. {MERGE_THE_ADAPTER}")
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"Cannot read {folder / CONFIG} ({first_line(error)}). Import the weights file with --arch."
        ) from None
    weights = [file for pattern in WEIGHTS for file in sorted(folder.glob(pattern))]
    if not weights:
        raise ModelError(f"{folder} holds no {' or '.join(WEIGHTS)}. Import its weights file with --arch.")
    if SMP_CLASS in config:
        options = {name: value for name, value in config.items() if name not in NOT_SMP_OPTIONS}
        as_flags = replace(request, arch=f"smp:{config[SMP_CLASS]}", arch_options=options | request.arch_options)
        return Imported(import_checkpoint(weights[0], as_flags))
    if "architecture" in config:
        manifest, state, original = read_timm(weights[0], config, request)
    else:
        manifest, state, original = read_transformers(folder, config, request)
    if request.dropout is None and not has_dropout(manifest, manifest.new_network()):
        manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
    return Imported(fit_weights(state, manifest, request, prefix=None), original)
