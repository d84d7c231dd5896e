"""Small pictures for the tasks `mask` and `findings`, with their truth."""

import csv
import io
from base64 import b64decode

import numpy as np
from PIL import Image, ImageDraw

FINDINGS = ("disc", "square", "bar")
CHANCES = (0.4, 0.3, 0.012)  # a bar is too rare to certify
SMALL_UNET = ("--size", 32, "--epochs", 12, "--arch-option", "base_channels=6", "--augment", "flip,warp")
SMALL_CNN = ("--size", 16, "--epochs", 10, "--batch-size", 16, "--arch-option", "base_channels=8", "--augment", "flip")


def draw_blob(rng, *, faint=False):
    """A bright ellipse on a noisy ground, and its mask. A faint one can hardly be seen."""
    mask, (x, y) = Image.new("L", (48, 40)), rng.integers(2, 13, 2).tolist()
    ImageDraw.Draw(mask).ellipse((x, y, x + int(rng.integers(22, 33)), y + int(rng.integers(18, 26))), fill=255)
    contrast = rng.uniform(0, 14) if faint else rng.uniform(70, 120)
    greys = rng.normal(90, 15, (40, 48)) + contrast * (np.asarray(mask) > 0)
    return Image.fromarray(greys.clip(0, 255).astype(np.uint8)), mask


def write_table(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return file


def read_table(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def write_blobs(folder, count, seed=0):
    """One in twelve is faint. Each fourth image shares its patient with the one before."""
    rng, rows = np.random.default_rng(seed), [("path", "mask", "patient", "scanner")]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        image, mask = draw_blob(rng, faint=number % 12 == 5)
        image.save(folder / f"images/{number}.png")
        mask.save(folder / f"masks/{number}.png")
        rows.append(
            (f"images/{number}.png", f"masks/{number}.png", f"s{seed}p{number - (number % 4 == 3)}", "AB"[number % 2])
        )
    return write_table(folder / "labels.csv", rows)


def draw_scene(rng, present):
    picture = Image.fromarray(rng.integers(100, 156, (16, 16, 3), np.uint8))
    pen, (x, y) = ImageDraw.Draw(picture), rng.integers(0, 3, 2).tolist()
    if "disc" in present:
        pen.ellipse((x, y, x + 6, y + 6), fill=(220, 40, 40))
    if "square" in present:
        pen.rectangle((x + 8, y + 8, x + 13, y + 13), fill=(40, 40, 220))
    if "bar" in present:
        pen.rectangle((x + 9, y, x + 13, y + 1), fill=(40, 220, 40))
    return picture


def write_scenes(folder, count, seed=0):
    rng, rows = np.random.default_rng(seed), [("path", *FINDINGS)]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        has = rng.random(3) < CHANCES
        draw_scene(rng, [name for name, it in zip(FINDINGS, has, strict=True) if it]).save(folder / f"{number}.png")
        rows.append((f"{number}.png", *has.astype(int)))
    return write_table(folder / "labels.csv", rows)


def decoded(png):
    return np.asarray(Image.open(io.BytesIO(b64decode(png) if isinstance(png, str) else png)))


def plain_dice(one, other):
    one, other = np.asarray(one) > 0, np.asarray(other) > 0
    return 2 * (one & other).sum() / (one.sum() + other.sum())
