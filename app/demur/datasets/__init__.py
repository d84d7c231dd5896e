"""Labelled images: the one reader behind `train`, `calibrate` and `evaluate`."""

from demur.datasets.image_set import ImageSet
from demur.datasets.labels import LabelledImage, Part
from demur.datasets.layouts import read_labelled_images

# Released names. Everywhere else, a case is a slide, a study or a patient.
Case, read_cases = LabelledImage, read_labelled_images

__all__ = ["Case", "ImageSet", "LabelledImage", "Part", "read_cases", "read_labelled_images"]
