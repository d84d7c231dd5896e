"""What one mask file holds, and whether its greys are classes or only a soft edge."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, binary_erosion, morphological_gradient

from demur.datasets.mask_files import open_mask

WHITE, DARK, LIGHT = 255, 32, 224
MORE_THAN_CLASSES = 16  # greys
FEW_STEPS = 3  # between black and white, as halving a mask's size leaves them
WIDEST_EDGE = 5  # pixels
FLAT = 4  # greys, across that width
MOSTLY = 0.9


@dataclass(frozen=True)
class Survey:
    name: str
    path: Path
    size: tuple[int, int]
    digest: str
    shown_as: dict[int, int]  # by stored value, the grey or colour that it looks like
    has_palette: bool
    labels: tuple[str, ...]
    is_lossy: bool
    is_unedited: bool
    has_soft_edges: bool  # as resizing, blurring and JPEG leave them between black and white
    has_grey_areas: bool  # which are no edges
    solid: frozenset[int]  # the greys or colours that somewhere fill two by two pixels
    fills_its_corners: bool

    @property
    def is_faint(self) -> bool:
        """As a blur leaves a tiny outline."""
        return len(self.shown_as) > FEW_STEPS and DARK < max(self.shown_as.values()) < LIGHT

    @classmethod
    def of(cls, name: str, path: Path) -> "Survey":
        marks = open_mask(path)
        values, palette = marks.values, marks.palette
        stored = np.unique(values).tolist()
        shown = values if palette is None else palette[values]
        corners = ([0, 0, -1, -1], [0, -1, 0, -1])
        return cls(
            name=name,
            path=path,
            size=(values.shape[1], values.shape[0]),
            digest=hashlib.sha256(values.astype(np.int32).tobytes()).hexdigest()[:12],
            shown_as={value: value if palette is None else int(palette[value]) for value in stored},
            has_palette=palette is not None,
            labels=marks.labels,
            is_lossy=marks.is_lossy,
            is_unedited=marks.is_unedited,
            has_soft_edges=_has_soft_edges(shown, is_lossy=marks.is_lossy),
            has_grey_areas=_has_grey_areas(shown, is_lossy=marks.is_lossy),
            solid=_solid_values(shown),
            fills_its_corners=bool(values[corners].all() and shown[corners].all() and len(stored) > 1),
        )


def _has_soft_edges(shown: NDArray[Any], *, is_lossy: bool) -> bool:
    greys = np.unique(shown[shown > DARK])
    if not (len(greys) and WHITE / 2 < greys[-1] <= WHITE):
        return False
    if is_lossy or len(greys) > MORE_THAN_CLASSES:
        return True
    if len(greys) <= FEW_STEPS or greys[-1] < LIGHT:
        return False
    beside_white = binary_dilation(shown == greys[-1], np.ones((WIDEST_EDGE,) * 2, bool))  # thin classes are not
    return bool(beside_white[(shown > DARK) & (shown < greys[-1])].mean() >= MOSTLY)


def _has_grey_areas(shown: NDArray[Any], *, is_lossy: bool) -> bool:
    """A wide blur is not flat. In a JPEG, nothing is."""
    is_between = (shown > DARK) & (shown < LIGHT)
    if not is_between.any():
        return False
    is_wide = binary_erosion(is_between, np.ones((WIDEST_EDGE,) * 2, bool))
    if is_lossy or not is_wide.any():
        return bool(is_wide.any())
    is_flat = morphological_gradient(shown, (WIDEST_EDGE,) * 2) <= FLAT
    return bool(is_flat[is_wide].mean() > 1 - MOSTLY)


def _solid_values(values: NDArray[Any]) -> frozenset[int]:
    corner = values[:-1, :-1]
    is_filled = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    return frozenset(np.unique(corner[is_filled]).tolist())
