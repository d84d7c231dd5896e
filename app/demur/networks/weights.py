"""A network's weights as a safetensors file, and back."""

import safetensors.torch
from torch import nn

from demur.errors import ModelError


def dump_weights(network: nn.Module) -> bytes:
    tensors = {key: value.cpu().contiguous().clone() for key, value in network.state_dict().items()}
    return safetensors.torch.save(tensors)


def fill_with_weights(network: nn.Module, content: bytes, model: str) -> nn.Module:
    try:
        network.load_state_dict(safetensors.torch.load(content))
    except RuntimeError as error:
        raise ModelError(f"The weights of {model} do not fit what its model.json describes.") from error
    return network
