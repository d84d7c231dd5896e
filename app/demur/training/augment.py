"""Random changes to a batch of square images, [B, C, H, W] from 0 to 1, drawn anew for each image."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample


def flip(images: Tensor) -> Tensor:
    """Mirror left to right."""
    return _half_the_time(images.flip(3), images)


def turn(images: Tensor) -> Tensor:
    """Any number of quarter turns."""
    images = _half_the_time(images.rot90(1, (2, 3)), images)
    return _half_the_time(images.rot90(2, (2, 3)), images)


def shift(images: Tensor) -> Tensor:
    """Half the time, move by up to 6%, rotate by up to 10 degrees and zoom by up to 10%."""
    angle, zoom = _uniform(images, math.radians(10)), 1 + _uniform(images, 0.1)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    matrix = torch.stack([cos, -sin, _uniform(images, 0.12), sin, cos, _uniform(images, 0.12)], dim=1)
    grid = affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    # Resampling softens. A network that saw only softened images does worse on the sharp ones it is sent.
    return _half_the_time(grid_sample(images, grid, padding_mode="border", align_corners=False), images)


def focus(images: Tensor) -> Tensor:
    """Soften or sharpen slightly, as another camera or another resize would."""
    detail = images - avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return (images + _uniform(images, 0.5) * detail).clamp(0, 1)


def light(images: Tensor) -> Tensor:
    """Change brightness and contrast by up to 10%."""
    mean = images.mean((1, 2, 3), keepdim=True)
    return (mean * (1 + _uniform(images, 0.1)) + (images - mean) * (1 + _uniform(images, 0.1))).clamp(0, 1)


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "flip": flip,
    "turn": turn,
    "shift": shift,
    "focus": focus,
    "light": light,
}


def _uniform(images: Tensor, reach: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(-reach, reach)


def _half_the_time(changed: Tensor, images: Tensor) -> Tensor:
    return torch.where(_uniform(images, 1) > 0, changed, images)
