"""How a model wants its pictures: stored with the weights, applied the same way everywhere."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveFloat, model_validator

from demur.errors import ModelError
from demur.values import Value

Pixels = NDArray[np.float32]  # [channels, size, size], from 0 to 1
PackedPixels = Pixels | NDArray[np.uint8]  # bytes are from 0 to 255
Intensity = Literal["full", "minmax"] | tuple[float, float]
Byte = Annotated[int, Field(ge=0, le=255)]
# Left out of a file while it is off, so that replicas of an earlier release can still read that.
Switch = Annotated[bool, Field(exclude_if=lambda is_on: not is_on)]
Box = tuple[float, float, float, float]


class Preprocessing(Value):
    size: int = Field(ge=1, le=4096)
    channels: Literal[1, 3] = 3
    crop: float | None = Field(None, gt=0, le=1)  # the central share of the shorter side; None squashes
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    antialias: bool = True
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)
    background: tuple[Byte, Byte, Byte] = (255, 255, 255)  # shows through transparency
    intensity: Intensity = "full"
    # Average blocks of pixels before resizing, which a JPEG's decoder does in a third of its time.
    reduced_scale: Switch = False
    squash: Switch = False  # to a square before the crop, which then keeps its share of both sides
    floor_margin: Switch = False  # a crop's odd margin rounds down as in transformers, not to even as in torchvision
    bgr: Switch = False  # the network takes blue first. Mean and std are still in the order R, G, B.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"mean and std need one value, or one for each channel ({self.channels})")
        if not self.antialias and self.interpolation != "bilinear":
            raise ValueError("only bilinear interpolation can do without antialiasing")
        if isinstance(self.intensity, tuple) and self.intensity[0] >= self.intensity[1]:
            raise ValueError("an intensity window goes from low to high")
        return self

    @classmethod
    def overriding(cls, published: Mapping[str, Any], chosen: Mapping[str, Any]) -> Self:
        """A network's published settings, with those that its user chose instead."""
        fields = dict(published)
        if chosen.get("channels") == 1:
            fields |= {key: [sum(fields[key]) / len(fields[key])] for key in ("mean", "std") if key in fields}
        if "crop" in chosen:
            fields.pop("squash", None)
        if chosen.get("antialias") is False:
            fields["interpolation"] = "bilinear"
        fields |= chosen
        if "size" not in fields:
            raise ModelError("The network publishes no input size. Pass --size, and --mean and --std if it needs them.")
        return cls(**fields)

    def resize(self, picture: Image.Image) -> Pixels:
        """From a picture of mode L, RGB or F (grey, 0 to 1)."""
        if self.channels == 1 and picture.mode == "RGB":
            picture = picture.convert("L")
        if self.reduced_scale and (factor := self.reduction(*picture.size)) > 1:
            picture = picture.reduce(factor)
        box = self._box(*picture.size)
        if self.antialias:
            resized = picture.resize((self.size, self.size), Image.Resampling[self.interpolation.upper()], box)
            planes = np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
        else:
            planes = _interpolate(np.atleast_3d(np.asarray(picture)), box, self.size)
        pixels = np.empty((self.channels, self.size, self.size), np.float32)
        if picture.mode == "F":
            np.clip(planes, 0, 1, out=pixels)  # bicubic overshoots
        else:
            np.divide(planes, np.float32(255), out=pixels)
        return pixels

    def reduction(self, width: int, height: int) -> int:
        """The largest power of two by which a picture can shrink and still have as many pixels as are kept of it."""
        needed = math.ceil(self.size / (self.crop or 1))
        shorter, factor = min(width, height), 1
        while 2 * factor <= shorter and math.ceil(shorter / (2 * factor)) >= needed:  # a partial block makes a pixel
            factor *= 2
        return factor

    @property
    def side_before_crop(self) -> int:
        return int(self.size / (self.crop or 1) + 1e-6)

    @property
    def begins_by_reducing(self) -> bool:
        """Then a decoder may do that part."""
        return self.reduced_scale

    def normalise(self, pixels: Pixels) -> NDArray[np.float32]:
        """The network's input, for one image or a batch."""
        if any(self.mean) or set(self.std) != {1}:
            mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (self.mean, self.std))
            pixels = (pixels - mean) / std
        return np.flip(pixels, axis=-3).copy() if self.bgr else pixels

    def _box(self, width: int, height: int) -> Box:
        """What torchvision's Resize and CenterCrop would keep, found without resizing the rest."""
        if self.crop is None:
            return 0, 0, width, height

        def span(side: int) -> tuple[float, float]:
            resized = self.side_before_crop * side // (side if self.squash else min(width, height))
            start = (resized - self.size) // 2 if self.floor_margin else round((resized - self.size) / 2)
            return start * side / resized, (start + self.size) * side / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom


def pack(pixels: PackedPixels) -> PackedPixels:
    """As bytes, a quarter of the size, unless that loses something, as it does for a 16-bit image."""
    if pixels.dtype == np.uint8:
        return pixels
    as_bytes = (pixels * np.float32(255) + np.float32(0.5)).astype(np.uint8)
    return as_bytes if np.array_equal(unpack(as_bytes), pixels) else pixels


def unpack(pixels: PackedPixels) -> Pixels:
    return np.divide(pixels, np.float32(255)) if pixels.dtype == np.uint8 else np.asarray(pixels)


def _interpolate(samples: NDArray[np.generic], box: Box, size: int) -> NDArray[np.float32]:
    """[H, W, C] -> [C, size, size], as torch's bilinear `interpolate`, reading only the pixels it needs."""

    def neighbours(start: float, stop: float, length: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        centres = (start + (np.arange(size) + 0.5) * (stop - start) / size - 0.5).clip(0, length - 1)
        before = centres.astype(np.intp)
        return np.stack([before, np.minimum(before + 1, length - 1)]), (centres - before).astype(np.float32)

    def mix(start: NDArray[Any], end: NDArray[Any], share: NDArray[np.float32]) -> NDArray[np.float32]:
        mixed: NDArray[np.float32] = np.subtract(end, start, dtype=np.float32)
        mixed *= share
        mixed += start
        return mixed

    height, width, channels = samples.shape
    rows, down = neighbours(box[1], box[3], height)
    columns, across = neighbours(box[0], box[2], width)
    left, right = channels * columns[:, None] + np.arange(channels)[:, None]  # [C, size], places in a flat row
    above, below = (
        mix(lines.take(left, axis=1), lines.take(right, axis=1), across) for lines in samples.reshape(height, -1)[rows]
    )
    return mix(above, below, down[:, None, None]).transpose(1, 0, 2)
