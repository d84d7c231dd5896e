"""A cell model under mild changes, and what views buy: python -m benchmarks.variation CELLS

CELLS is the blood-cells folder. Tune nothing on `--part test`.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.timing import print_table
from demur import Predictor
from demur.bundle import load_bundle
from demur.certify.ranking import error_auroc
from demur.datasets import read_cases
from demur.images.changes import STANDARD_CHANGES, Change
from demur.triage.assessment import Assessment


def turn_hue(picture: Image.Image) -> Image.Image:
    hue, saturation, value = picture.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + 4) % 256), saturation, value]).convert("RGB")


def vignette(picture: Image.Image) -> Image.Image:
    darkening = Image.radial_gradient("L").resize(picture.size).point(lambda radius: radius**2 / 255 * 0.1)
    return Image.composite(Image.new("RGB", picture.size), picture, darkening)


def webp(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "WEBP", quality=40, method=0)
    return Image.open(file)


# Training has no augmentation of these kinds.
UNSEEN: dict[str, Change] = {
    "Hue turned by 6 degrees": turn_hue,
    "Corners 10% darker": vignette,
    "WebP quality 40": webp,
    "Unsharp mask": lambda picture: picture.filter(ImageFilter.UnsharpMask(3, 60)),
    "32 levels a channel": lambda picture: picture.point(lambda level: level // 8 * 8 + 4),
}


def assess(predictor: Predictor, pixels: list[np.ndarray]) -> Assessment:
    return Assessment.join(predictor.assess(pixels[start : start + 16]) for start in range(0, len(pixels), 16))


def main(cells: Path, model: str, part: str) -> None:
    predictor, cases = Predictor(model), read_cases(cells / part)
    pictures = [Image.open(case.source).convert("RGB") for case in cases]
    truth = np.array([predictor.info.labels.index(case.label) for case in cases])
    clean = [predictor.read(picture) for picture in pictures]

    rows = []
    for name, change in ({"None": None} | UNSEEN | STANDARD_CHANGES).items():
        found = assess(predictor, [predictor.read(change(picture)) for picture in pictures] if change else clean)
        wrong = found.mean.argmax(1) != truth
        errors = wrong[found.answered]
        shares = [f"{flags.mean():.1%}" for flags in (~wrong, found.unfamiliar, found.answered)]
        rows.append([name, *shares, f"{errors.sum()} of {len(errors):,} ({errors.sum() / max(1, len(errors)):.2%})"])
    print_table(f"The {part} part", ["Change", "Accuracy", "Unfamiliar", "Answered", "Wrong answers"], rows)

    means = {"One plain pass": predictor.without_dropout(np.stack(clean))}
    for views in ((), ("flip",), ("turn",), ("flip", "turn")):
        viewing = Predictor(load_bundle(model).with_manifest(views=views, certificate=None))
        means[f"Dropout, views: {','.join(views) or 'none'}"] = assess(viewing, clean).mean
    rows = [
        [
            name,
            f"{(mean.argmax(1) == truth).mean():.1%}",
            f"{error_auroc(1 - mean.max(1), mean.argmax(1) != truth):.3f}",
        ]
        for name, mean in means.items()
    ]
    print_table("Finding the errors by least confidence", ["", "Accuracy", "AUROC"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path)
    parser.add_argument("--model", default="blood-cells")
    parser.add_argument("--part", choices=["val", "test"], default="test")
    main(**vars(parser.parse_args()))
