"""Labelled images: the one reader behind `train`, `calibrate` and `evaluate`."""

from demur.datasets.cases import Case, Part
from demur.datasets.image_set import ImageSet
from demur.datasets.layouts import read_cases

__all__ = ["Case", "ImageSet", "Part", "read_cases"]
