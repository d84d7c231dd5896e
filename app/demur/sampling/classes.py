"""Work out how a module's outputs become class probabilities, rather than assume it."""

from dataclasses import dataclass

from torch import Tensor, nn

from demur.errors import ModelError
from demur.networks.outputs import ends_in_probabilities, last_layer, scores_of
from demur.runtime.moments import Activation


@dataclass(frozen=True)
class Classes:
    activation: Activation
    axis: int  # of one output, [batch, ...]


def find_classes(network: nn.Module, example: Tensor, activation: Activation | None, axis: int | None) -> Classes:
    """What the caller has stated is taken as it is."""
    shape, layer = scores_of(network(example.clone())).shape, last_layer(network, example)
    if axis is None:
        axis = _class_axis(shape, layer)
    elif not axis % max(2, len(shape)) > 0 or abs(axis) > max(1, len(shape) - 1):
        raise ValueError(f"class_axis={axis} names no axis beside the batch in outputs of {tuple(shape)}")
    if activation is None:
        activation = "none" if layer and ends_in_probabilities(network, layer, example) else "softmax"
    return Classes(activation, axis % max(2, len(shape)))


def _class_axis(shape: tuple[int, ...], layer: nn.Module | None) -> int:
    """The axis that is as wide as the last layer. A convolution puts it first, and a linear layer last."""
    if len(shape) <= 2:
        return 1
    is_linear = isinstance(layer, nn.Linear)
    width = getattr(layer, "out_features" if is_linear else "out_channels", None)
    fitting = [axis for axis in range(1, len(shape)) if shape[axis] == width]
    if not fitting:
        raise ModelError(
            f"Cannot tell which axis of outputs of {tuple(shape)} holds the classes. Pass class_axis, "
            "and if none does, add one of size 1."
        )
    return fitting[-1] if is_linear else fitting[0]
