"""Import real models from the hub, and check each against its own library: python -m benchmarks.hub"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

from benchmarks.serving import HOST, photos, serve
from benchmarks.timing import print_table
from demur import Predictor
from demur.client import Client

NAMES = ("timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224")


@torch.no_grad()
def own_logits(name: str, inputs: np.ndarray) -> np.ndarray:
    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()(torch.tensor(inputs)).numpy()
    return transformers.AutoModelForImageClassification.from_pretrained(name)(torch.tensor(inputs)).logits.numpy()


def row(name: str, folder: Path) -> list[str]:
    subprocess.run([sys.executable, "-m", "demur", "import", name, "--out", folder], check=True)
    predictor = Predictor(folder)
    inputs = predictor.manifest.preprocessing.normalise(np.stack([predictor.read(photo) for photo in photos()]))
    gap = np.abs(predictor.sampler.without_dropout(inputs) - own_logits(name, inputs)).max()
    with serve("demur", "serve", folder) as server, Client(f"http://{HOST}:{server.port}") as client:
        return [name, f"{gap:.1e}", client.predict(photos()[0]).label]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = [row(name, Path(temporary, str(number))) for number, name in enumerate(sys.argv[1:] or NAMES)]
    print_table("On four photos", ["", "Largest difference in a logit", "A cat, over HTTP"], rows)
