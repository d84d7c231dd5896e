"""What the bundled models answer and refuse, over HTTP: python -m benchmarks.triage DATA

DATA holds blood-cells/, mnist.npz and images/dicom/. Tune nothing on `--part test`.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageFilter

from benchmarks.serving import HOST, serve
from benchmarks.timing import print_table
from demur.client import Client, Prediction
from demur.datasets import read_cases
from demur.images import Preprocessing, read_image

COUNT = 300
PHOTOS = ("chelsea", "astronaut", "coffee", "rocket", "camera", "coins", "brick", "grass", "gravel", "moon")
RADIOGRAPHS = ("RG3_J2KI.dcm", "693_J2KR.dcm")  # an X-ray and a CT slice


def crops(originals: list[Image.Image], rng: np.random.Generator) -> Iterator[Image.Image]:
    for number in range(COUNT):
        picture = originals[number % len(originals)]
        side = int(min(picture.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(0, length - side + 1)) for length in picture.size)
        yield picture.crop((left, top, left + side, top + side))


def foreign_images(data: Path) -> dict[str, list[Image.Image]]:
    rng, grey = np.random.default_rng(0), Preprocessing(size=512, channels=1)
    scans = [(255 * read_image(data / "images/dicom" / name, grey)[0]).astype(np.uint8) for name in RADIOGRAPHS]
    sides = rng.choice([28, 64, 128, 360], COUNT).tolist()
    return {
        "Photos": list(crops([Image.fromarray(getattr(skimage.data, name)()) for name in PHOTOS], rng)),
        "Radiographs": list(crops([Image.fromarray(scan) for scan in scans], rng)),
        "Noise": [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in sides],
        "Blank fields": [
            Image.new("RGB", (360, 360), tuple(rng.integers(0, 256, 3).tolist())) for _ in range(COUNT - 2)
        ]
        + [Image.new("RGB", (360, 360), colour) for colour in ("black", "white")],
    }


def row(client: Client, model: str, name: str, images: Iterable, labels: list[str] | None = None) -> list[object]:
    results = client.predict_many(images, model=model)
    assert all(isinstance(result, Prediction) for result in results)
    unfamiliar, uncertain = (
        np.mean([why in result.reasons for result in results]) for why in ("unfamiliar", "uncertain")
    )
    abstained = np.array([result.abstain for result in results])
    outcome = ""
    if labels:
        wrong = np.array([result.label != label for result, label in zip(results, labels, strict=True)])
        answers = wrong[~abstained]
        outcome = f"{answers.sum()} of {len(answers):,} ({answers.mean():.2%}); {wrong.mean():.2%} without abstaining"
    shares = [f"{share:.1%}" for share in (abstained.mean(), uncertain, unfamiliar)]
    return [model, name, f"{len(results):,}", *shares, outcome]


def main(data: Path, part: str) -> None:
    cells, digits = (
        [case for case in read_cases(data / name) if case.part == part] for name in ("blood-cells", "mnist.npz")
    )
    some_cells = [
        Image.open(cells[index].source).convert("RGB") for index in np.linspace(0, len(cells) - 1, COUNT, dtype=int)
    ]
    digit_images, foreign = [Image.fromarray(case.source) for case in digits], foreign_images(data)
    blurred = [cell.filter(ImageFilter.GaussianBlur(5)) for cell in some_cells]
    with serve("demur", "serve") as server, Client(f"http://{HOST}:{server.port}") as client:
        rows = [row(client, "blood-cells", f"Its {part} split", [c.source for c in cells], [c.label for c in cells])]
        for name, images in (foreign | {"Digits": digit_images[:COUNT], "Cells blurred by 5 px": blurred}).items():
            rows.append(row(client, "blood-cells", name, images))
        rows.append(row(client, "digits", f"Its {part} split", digit_images, [case.label for case in digits]))
        rows += [row(client, "digits", name, images) for name, images in (foreign | {"Cells": some_cells}).items()]
    print_table(
        "Over HTTP", ["Model", "Images", "Count", "Abstained", "Uncertain", "Unfamiliar", "Wrong answers"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    main(**vars(parser.parse_args()))
