"""Standard changes to a picture, as another camera, stain or file format would make them."""

from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from demur.images.preprocessing import Pixels, Preprocessing

Change = Callable[[Image.Image], Image.Image]


def saturation(factor: float) -> Change:
    return lambda picture: ImageEnhance.Color(picture).enhance(factor)


def brightness(factor: float) -> Change:
    return lambda picture: ImageEnhance.Brightness(picture).enhance(factor)


def contrast(factor: float) -> Change:
    return lambda picture: ImageEnhance.Contrast(picture).enhance(factor)


def cast(warmth: float) -> Change:
    """More red and less blue, each by that share."""
    matrix = (1 + warmth, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1 - warmth, 0)
    return lambda picture: picture.convert("RGB").convert("RGB", matrix)


def blur(share_of_side: float) -> Change:
    return lambda picture: picture.filter(ImageFilter.GaussianBlur(share_of_side * min(picture.size)))


def noise(deviation: float) -> Change:
    def add_noise(picture: Image.Image) -> Image.Image:
        samples = np.asarray(picture)
        grain = np.random.default_rng(int(samples.sum())).standard_normal(samples.shape, np.float32)
        return Image.fromarray((samples + 255 * deviation * grain).round().clip(0, 255).astype(np.uint8))

    return add_noise


def jpeg(quality: int) -> Change:
    def compress(picture: Image.Image) -> Image.Image:
        file = BytesIO()
        picture.save(file, "JPEG", quality=quality)
        return Image.open(file)

    return compress


OF_COLOUR: dict[str, Change] = {
    "Saturation 0.7": saturation(0.7),
    "Saturation 1.4": saturation(1.4),
    "Warm cast": cast(0.06),
    "Cool cast": cast(-0.06),
}
STANDARD_CHANGES: dict[str, Change] = {
    **OF_COLOUR,
    "Brightness 0.85": brightness(0.85),
    "Contrast 0.8": contrast(0.8),
    "Blur, 0.5% of the side": blur(0.005),
    "Noise, 3%": noise(0.03),
    "JPEG quality 20": jpeg(20),
}


class Changed(Preprocessing):
    """A preprocessing that first makes one of the standard changes, at the picture's own size."""

    change: str

    @property
    def begins_by_reducing(self) -> bool:
        return False

    def resize(self, picture: Image.Image) -> Pixels:
        if picture.mode == "F":
            picture = picture.point(lambda value: value * 255 + 0.5).convert("L")
        return super().resize(STANDARD_CHANGES[self.change](picture))


def changed_versions(plain: Preprocessing) -> dict[str, Preprocessing]:
    """One for each standard change that the model could see."""
    names = [name for name in STANDARD_CHANGES if plain.channels == 3 or name not in OF_COLOUR]
    return {name: Changed(**dict(plain), change=name) for name in names}
