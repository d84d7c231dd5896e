"""An image's own size and scale, which resizing it for a network would lose."""

from typing import NamedTuple

from demur.images.preprocessing import PackedPixels, pack


class Geometry(NamedTuple):
    """Of the picture when it is upright."""

    width: int
    height: int
    pixel_mm2: float | None = None  # the area of one pixel, where the file gives it


class Decoded(NamedTuple):
    pixels: PackedPixels
    geometry: Geometry

    def packed(self) -> "Decoded":
        return Decoded(pack(self.pixels), self.geometry)
