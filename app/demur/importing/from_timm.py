"""Read a folder that holds a network of timm's, whether timm or transformers saved it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from demur.bundle import Architecture, Manifest
from demur.errors import first_line
from demur.importing.checking import Original, check_preprocessing
from demur.importing.from_transformers import as_original, load_classifier, manifest_by_its_processor
from demur.importing.reading import StateDict, choose_weights, read_weight_sets
from demur.importing.request import Request
from demur.networks.catalogue import timm_config, timm_preprocessing

log = logging.getLogger(__name__)

WRAPPER = "timm_wrapper"  # the type under which transformers saves them
LABEL_KEYS = ("label_names", "labels", "id2label", "label2id")
SET_BY_DEMUR = ("num_classes", "in_chans")


def read_timm(weights: Path, config: dict[str, Any], request: Request) -> tuple[Manifest, StateDict, Original | None]:
    state = choose_weights(read_weight_sets(weights), request.weights)
    name, own = config["architecture"], config.get("pretrained_cfg") or config
    published = timm_config(name).to_dict()  # which also refuses a name that timm would fetch
    pooling = {key: config[key] for key in ("global_pool",) if key in config}
    options = (config.get("model_args") or {}) | pooling
    options = {key: value for key, value in options.items() if key not in SET_BY_DEMUR}
    architecture = Architecture(name=f"timm:{name}", dropout=request.dropout, options=options | request.arch_options)

    network = None if request.weights else _as_its_library_loads_it(weights.parent, config, pooling)
    as_loaded = getattr(network, "pretrained_cfg", own)  # timm mends the size from the network's arguments
    settings = as_loaded if "input_size" in own else published
    labels = request.labels_stated_in([part.get(key) for part in (config, own) for key in LABEL_KEYS])
    labels, preprocessing = labels or _imagenet_labels(config), timm_preprocessing(settings)
    if config.get("model_type") == WRAPPER and (weights.parent / "preprocessor_config.json").exists():
        manifest = manifest_by_its_processor(weights.parent, architecture, preprocessing["channels"], labels, request)
    else:
        manifest = request.manifest(architecture, preprocessing, labels)
        check_timm_preprocessing(manifest, settings, request)
    return manifest, state, as_original("timm", network) if network else None


def check_timm_preprocessing(manifest: Manifest, settings: Mapping[str, Any], request: Request) -> None:
    from timm.data.config import resolve_data_config
    from timm.data.transforms_factory import create_transform

    transform = create_transform(**resolve_data_config(pretrained_cfg=dict(settings)))
    check_preprocessing(manifest.preprocessing, lambda picture: np.asarray(transform(picture)), "timm", request)


def _imagenet_labels(config: Mapping[str, Any]) -> tuple[str, ...]:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": config.get("num_classes")})
    return tuple(ImageNetInfo(subset).label_descriptions(detailed=False)) if subset else ()


def _as_its_library_loads_it(folder: Path, config: Mapping[str, Any], pooling: Mapping[str, Any]) -> nn.Module | None:
    """timm writes the pooling down, but does not read it back. Demur reads some checkpoints that timm cannot."""
    import timm

    try:
        network: nn.Module
        if config.get("model_type") == WRAPPER:
            network = load_classifier(folder)
        else:
            network = timm.create_model(f"local-dir:{folder}", pretrained=True, **pooling)
        return network.eval()
    except Exception as error:
        log.warning("Its own library cannot load it (%s), so the network is not compared.", first_line(error)[:120])
        return None
