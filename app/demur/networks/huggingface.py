"""Image classifiers of the transformers library, built from their configuration. No remote code runs."""

from typing import Any

from torch import nn

from demur.errors import ModelError
from demur.extras import needs_torch


def from_transformers(model_type: str, classes: int, options: dict[str, Any]) -> nn.Module:
    with needs_torch(f"transformers:{model_type}"):
        import transformers

    if model_type not in transformers.CONFIG_MAPPING:
        raise ModelError(f"transformers has no model of the type {model_type!r}, and Demur runs no remote code.")
    config = transformers.AutoConfig.for_model(model_type, **options | {"num_labels": classes})
    network: nn.Module = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    return network.float()
