"""Any supported image, as a picture that a browser can show."""

from io import BytesIO

import numpy as np
from PIL import Image

from demur.images.preprocessing import Pixels, Preprocessing

LONGEST_SIDE = 2048


class ForDisplay(Preprocessing):
    """A model's reading of tones and transparency, but the whole picture, in its own shape and colours."""

    @classmethod
    def like(cls, model: Preprocessing) -> "ForDisplay":
        return cls(size=LONGEST_SIDE, background=model.background, intensity=model.intensity)

    def resize(self, picture: Image.Image) -> Pixels:
        scale = min(1, self.size / max(picture.size))
        width, height = (max(1, round(side * scale)) for side in picture.size)
        planes = np.atleast_3d(np.asarray(picture.resize((width, height)), np.float32)).transpose(2, 0, 1)
        return planes.clip(0, 1) if picture.mode == "F" else planes / np.float32(255)


def as_png(pixels: Pixels, longest_side: int = LONGEST_SIDE) -> bytes:
    """Only the pixels: none of the file's metadata comes along."""
    planes = np.rint(255 * pixels).astype(np.uint8)
    picture, file = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)), BytesIO()
    picture.thumbnail((longest_side, longest_side))
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
