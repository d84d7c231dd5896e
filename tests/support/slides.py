"""Slides of shapes. One is positive if it holds a disc."""

import csv

import numpy as np

from support import draw_shape
from support.traffic import shape

SIZE = 12


def write_slides(folder, discs, seed=0):
    """A folder for each slide with that many discs, and a table of them all."""
    rng, rows = np.random.default_rng(seed), [("path", "label", "group")]
    for number, count in enumerate(discs):
        name = f"slide-{seed}-{number:02}"
        (folder / name).mkdir(parents=True)
        for place, label in enumerate(["square"] * (SIZE - count) + ["disc"] * count):
            draw_shape(label, rng).save(folder / name / f"{place:02}.png")
            rows.append((f"{name}/{place:02}.png", label, name))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


def send_slide(client, case, discs=0, size=SIZE, **options):
    """The ids of its decisions, the discs last."""
    labels = ["square"] * (size - discs) + ["disc"] * discs
    return [client.predict(shape(label)[0], case=case, **options).decision_id for label in labels]
