"""Draw the example images, white on black like MNIST: python examples/draw_examples.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import make_splprep

SIDE = 112
PEN = 0.08
OVERSAMPLING = 4

# Each stroke is a curve through points of the unit square.
SEVEN = [[(0.27, 0.30), (0.48, 0.28), (0.72, 0.27)], [(0.72, 0.27), (0.58, 0.54), (0.45, 0.86)]]
# The loop is closed too far for a 4, and not far enough for a 9.
FOUR_OR_NINE = [
    [(0.49, 0.22), (0.37, 0.31), (0.31, 0.46), (0.42, 0.54), (0.63, 0.48)],
    [(0.66, 0.24), (0.62, 0.52), (0.56, 0.85)],
]


def draw(strokes: list[list[tuple[float, float]]]) -> Image.Image:
    side = SIDE * OVERSAMPLING
    picture = Image.new("L", (side, side))
    for stroke in strokes:
        curve, _ = make_splprep(np.array(stroke).T, k=2)
        for x, y in curve(np.linspace(0, 1, 200)).T:
            ImageDraw.Draw(picture).circle((x * side, y * side), PEN * side / 2, fill=255)
    return picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS)


if __name__ == "__main__":
    here = Path(__file__).parent
    draw(SEVEN).save(here / "clear.png")
    draw(FOUR_OR_NINE).save(here / "ambiguous.png")
    noise = np.random.default_rng(0).integers(0, 256, (14, 14), np.uint8)
    Image.fromarray(noise).resize((SIDE, SIDE), Image.Resampling.NEAREST).save(here / "foreign.png")
