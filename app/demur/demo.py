"""Draw the labelled cells that the manual practises on. They show no one, and are the same each time."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from demur.arrays import Floats

HEALTHY, PARASITIZED = "healthy", "parasitized"
SIDE = 96
SLIDES, CELLS_ON_A_SLIDE, FADED_OF_EACH_LABEL = 300, 8, 60
NEW_SLIDES = {"S-17": {3, 6}, "S-18": set[int]()}  # the numbers of their parasitized cells

GLASS, CYTOPLASM, PARASITE, DIRT = np.array([(238, 232, 235), (222, 150, 160), (95, 40, 135), (120, 100, 90)])
ROWS, COLUMNS = np.mgrid[:SIDE, :SIDE] / SIDE


class Stain(NamedTuple):
    """How one slide looks. Its cells share that, so they are not independent."""

    tint: Floats
    contrast: float = 1


def write_demo(folder: Path) -> None:
    chance = np.random.default_rng(0)
    _write_labelled_slides(folder, chance)
    for name, parasitized in NEW_SLIDES.items():
        for number in range(1, CELLS_ON_A_SLIDE + 1):
            cell = _draw_cell(chance, Stain(np.zeros(3)), parasite=0.9 if number in parasitized else 0)
            _save(cell, folder / f"new/{name}/{number}.png")
    for label, parasite in ((HEALTHY, 0), (PARASITIZED, 0.9)):
        for number in range(1, FADED_OF_EACH_LABEL + 1):
            cell = _draw_cell(chance, Stain(_tint(chance), contrast=0.7), parasite=parasite)
            _save(cell, folder / f"faded/{label}/{number}.png")


def _write_labelled_slides(folder: Path, chance: np.random.Generator) -> None:
    """Two in three slides have parasites. Some are too faint to see, so a model has cause to abstain."""
    rows = [("path", "label", "group")]
    for number in range(1, SLIDES + 1):
        slide, stain = f"slide-{number:03}", Stain(_tint(chance))
        parasitized = chance.integers(2, 6) if number % 3 else 0
        for place, rank in enumerate(chance.permutation(CELLS_ON_A_SLIDE), 1):
            path, has_one = f"slides/{slide}/{place}.png", rank < parasitized
            _save(_draw_cell(chance, stain, parasite=chance.beta(2, 1) if has_one else 0), folder / path)
            rows.append((path, PARASITIZED if has_one else HEALTHY, slide))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _draw_cell(chance: np.random.Generator, stain: Stain, *, parasite: float) -> Image.Image:
    """A pink cell on glass. `parasite` is how dark its purple ring is, from 0 for none to 1."""
    centre, radius = chance.normal(0.5, 0.03, 2), chance.uniform(0.33, 0.42)
    mottle = gaussian_filter(chance.normal(0, 1, (SIDE, SIDE)), 4)
    layers = [(CYTOPLASM, _disc(centre, radius) * (0.85 + 1.5 * mottle))]
    if chance.random() < 0.3:
        layers.append((DIRT, _disc(chance.uniform(0.2, 0.8, 2), 0.035) * chance.uniform(0.3, 0.8)))
    place, size = centre + chance.uniform(-0.15, 0.15, 2), chance.uniform(0.08, 0.12)
    layers.append((PARASITE, (_disc(place, size) - _disc(place + 0.01, size / 2)) * parasite))

    pixels = np.full((SIDE, SIDE, 3), GLASS, float)
    for colour, opacity in layers:
        pixels += (colour - pixels) * stain.contrast * opacity[..., None]
    pixels += stain.tint + chance.normal(0, 3, (SIDE, SIDE, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _disc(centre: Floats, radius: float) -> Floats:
    """1 inside it, with an edge two pixels wide. Lengths are shares of the picture's side."""
    inside: Floats = (radius - np.hypot(ROWS - centre[0], COLUMNS - centre[1])) * SIDE / 2 + 0.5
    return inside.clip(0, 1)


def _tint(chance: np.random.Generator) -> Floats:
    return chance.normal(0, 3, 3)


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, compress_level=1)
