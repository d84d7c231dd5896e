"""Random changes to a batch of square images, [B, C, H, W] from 0 to 1, drawn anew for each image."""

import math
from collections.abc import Callable, Sequence
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

MIN_LIGHT = 1 / 255  # black has no finite optical density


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
    matrix = [cos, -sin, _uniform(images, 0.12), sin, cos, _uniform(images, 0.12)]
    # Resampling softens. A network that saw only softened images does worse on the sharp ones it is sent.
    return _half_the_time(_moved(images, matrix), images)


def warp(images: Tensor) -> Tensor:
    """Nearly always: move by up to 12%, rotate by up to 30 degrees, and stretch each side from 0.7 to 1.4 times."""
    angle, zoom, aspect = _uniform(images, math.radians(30)), _uniform(images, 0.25), _uniform(images, 0.1)
    across, down = (zoom + aspect).exp(), (zoom - aspect).exp()
    first_row = [across * angle.cos(), -across * angle.sin(), _uniform(images, 0.24)]
    second_row = [down * angle.sin(), down * angle.cos(), _uniform(images, 0.24)]
    return _sometimes(_moved(images, first_row + second_row), images, 0.85)


def focus(images: Tensor) -> Tensor:
    """Soften or sharpen slightly, as another camera or another resize would."""
    detail = images - avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return (images + _uniform(images, 0.5) * detail).clamp(0, 1)


def light(images: Tensor) -> Tensor:
    """Change brightness and contrast by up to 10%."""
    mean = images.mean((1, 2, 3), keepdim=True)
    return (mean * (1 + _uniform(images, 0.1)) + (images - mean) * (1 + _uniform(images, 0.1))).clamp(0, 1)


def colour(images: Tensor) -> Tensor:
    """Half the time, another camera: saturation from 0.55 to 1.8 times, a cast of up to 10%, and another gamma."""
    grey = images.mean(1, keepdim=True)
    saturated = grey + (images - grey) * _uniform(images, 0.6).exp()
    cast = 1 + images.new_empty(*images.shape[:2], 1, 1).uniform_(-0.1, 0.1)
    return _half_the_time((saturated * cast).clamp(0, 1) ** _uniform(images, 0.25).exp(), images)


def stain(images: Tensor) -> Tensor:
    """Half the time, another batch of dye. Dyes add up in optical density, so that is what is scaled and mixed."""
    batch, channels = images.shape[:2]
    mixing = torch.eye(channels) + images.new_empty(batch, channels, channels).uniform_(-0.08, 0.08)
    density = -images.clamp(min=MIN_LIGHT).log()
    restained = torch.einsum("bij,bjhw->bihw", mixing, density) * _uniform(images, 0.25).exp()
    return _half_the_time((-restained).exp().clamp(0, 1), images)


def blur(images: Tensor) -> Tensor:
    """One time in five, blur by up to a pixel."""
    soft = avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return _sometimes(images.lerp(soft, _uniform(images, 1).abs()), images, 0.2)


def noise(images: Tensor) -> Tensor:
    """One time in five, add sensor noise with a standard deviation of up to 3%."""
    return _sometimes((images + torch.randn_like(images) * _uniform(images, 0.03)).clamp(0, 1), images, 0.2)


def jpeg(images: Tensor) -> Tensor:
    """One time in five, compress at a quality from 40 to 95."""
    images = images.clone()
    for row in torch.nonzero(torch.rand(len(images)) < 0.2).flatten().tolist():
        samples, file = (255 * images[row]).round().byte().permute(1, 2, 0).squeeze(2), BytesIO()
        Image.fromarray(samples.numpy()).save(file, "JPEG", quality=int(torch.randint(40, 96, ())))
        images[row] = torch.tensor(np.atleast_3d(np.asarray(Image.open(file)))).permute(2, 0, 1) / 255
    return images


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "flip": flip,
    "turn": turn,
    "shift": shift,
    "warp": warp,
    "focus": focus,
    "light": light,
    "stain": stain,
    "colour": colour,
    "blur": blur,
    "noise": noise,
    "jpeg": jpeg,
}
MOVE_PIXELS = {"flip", "turn", "shift", "warp"}


def augment_with_masks(images: Tensor, masks: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """`masks` are [B, classes, H, W]. They go along as further channels through whatever moves the pixels."""
    channels = [images.shape[1], masks.shape[1]]
    for name in names:
        if name in MOVE_PIXELS:
            images, masks = AUGMENTATIONS[name](torch.cat([images, masks], dim=1)).split(channels, dim=1)
        else:
            images = AUGMENTATIONS[name](images)
    return images, masks


def _moved(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """By an affine matrix of two rows and three columns, given entry by entry."""
    grid = affine_grid(torch.stack(matrix, dim=1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _uniform(images: Tensor, reach: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(-reach, reach)


def _half_the_time(changed: Tensor, images: Tensor) -> Tensor:
    return _sometimes(changed, images, 0.5)


def _sometimes(changed: Tensor, images: Tensor, chance: float) -> Tensor:
    return torch.where(_uniform(images, 1) > 1 - 2 * chance, changed, images)
