"""Bytes -> pixels -> tensor, on the one path that serving, training and calibration share."""

from demur.images.limits import DEFAULT_MAX_PIXELS
from demur.images.preprocessing import Pixels, Preprocessing
from demur.images.reading import ImageSource, read_image

__all__ = ["DEFAULT_MAX_PIXELS", "ImageSource", "Pixels", "Preprocessing", "read_image"]
