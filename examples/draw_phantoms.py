"""Draw the phantoms that docs/hospital.md sends to a PACS: python examples/draw_phantoms.py FOLDER

They show no one. FOLDER gets radiograph.dcm, ultrasound.dcm, and labelled radiographs to train on.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from scipy.ndimage import gaussian_filter

SIDE, IMAGES_OF_EACH_LABEL = 128, 400

Picture = NDArray[np.float64]


def ellipse(shape: tuple[int, int], x: float, y: float, width: float, height: float) -> Picture:
    """1 inside it. Its centre and its half axes are shares of the picture's sides."""
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    return (np.hypot((columns / shape[1] - x) / width, (rows / shape[0] - y) / height) < 1).astype(float)


def radiograph(chance: np.random.Generator, *, with_an_opacity: bool) -> Picture:
    shape, middle = (SIDE, SIDE), chance.normal(0.5, 0.015)
    chest = 0.7 * ellipse(shape, middle, 0.55, 0.46, 0.6)
    for side in (-1, 1):
        chest -= 0.5 * ellipse(shape, middle + 0.19 * side, 0.48, 0.14, chance.normal(0.32, 0.01))
    if with_an_opacity:
        chest += 0.6 * ellipse(shape, middle + chance.choice([-0.19, 0.19]), chance.uniform(0.35, 0.6), 0.08, 0.08)
    soft_tissue = gaussian_filter(chance.normal(0, 1.2, shape), 3)  # so that no two chests are alike
    return gaussian_filter(chest, 2) + soft_tissue + chance.normal(0, 0.02, shape)


def ultrasound(chance: np.random.Generator) -> Picture:
    shape = 324, 480
    skull = ellipse(shape, 0.5, 0.5, 0.29, 0.35) - ellipse(shape, 0.5, 0.5, 0.27, 0.31)
    tissue = 0.2 * ellipse(shape, 0.5, 0.55, 0.45, 0.5) + 0.15 * ellipse(shape, 0.5, 0.5, 0.25, 0.01)
    speckle = gaussian_filter(chance.exponential(1, shape), (1, 3))
    return gaussian_filter(tissue + 0.6 * skull, 2) * speckle


def as_bytes(picture: Picture) -> NDArray[np.uint8]:
    return (255 * picture.clip(0, 1)).astype(np.uint8)


def save_as_dicom(picture: Picture, path: Path, sop_class: uid.UID, modality: str) -> None:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(as_bytes(picture), "MONOCHROME2", 8)
    image.SOPClassUID, image.Modality = sop_class, modality
    image.PatientName, image.PatientID = f"Phantom^{path.stem.title()}", f"PHANTOM-{modality}"
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.save_as(path, enforce_file_format=True)


if __name__ == "__main__":
    folder, chance = Path(sys.argv[1]), np.random.default_rng(0)
    for label in ("clear", "opacity"):
        (folder / "labelled" / label).mkdir(parents=True, exist_ok=True)
        for number in range(IMAGES_OF_EACH_LABEL):
            picture = radiograph(chance, with_an_opacity=label == "opacity")
            Image.fromarray(as_bytes(picture)).save(folder / "labelled" / label / f"{number}.png")
    chest = radiograph(chance, with_an_opacity=True)
    save_as_dicom(chest, folder / "radiograph.dcm", uid.ComputedRadiographyImageStorage, "CR")
    save_as_dicom(ultrasound(chance), folder / "ultrasound.dcm", uid.UltrasoundImageStorage, "US")
