"""A model of your own against the literal method and one plain pass: python -m benchmarks.speedup MODEL"""

import sys
from dataclasses import asdict

import numpy as np
import torch

from benchmarks.serving import photos
from benchmarks.timing import hardware, print_table, race, short
from demur.bundle import Bundle, load_bundle
from demur.predictor import Predictor
from demur.runtime.options import SamplerOptions
from demur.triage.familiarity import learn_familiarity
from demur.triage.policy import Policy

WARY = "Demur with the familiarity check"


def with_familiarity(bundle: Bundle) -> Bundle:
    """Fitted to 300 noise images, which costs what a fit to 300 real ones does."""
    noise = np.random.default_rng(0).random((300, *bundle.manifest.input_shape), np.float32)
    found = Predictor(bundle, features=True).assess(noise)
    known, limits, _ = learn_familiarity(found.features, found.sharpness, np.arange(len(noise)), 0.01)
    return bundle.with_arrays("familiarity", asdict(known)).with_manifest(policy=Policy(familiarity=limits))


def main(model: str) -> None:
    bundle = load_bundle(model).with_manifest(policy=Policy(), certificate=None)
    network, on_cpu = bundle.network(), SamplerOptions(device="cpu")
    plain, wary = (Predictor(version, options=on_cpu) for version in (bundle, with_familiarity(bundle)))
    methods = {
        "Demur": plain.assess,
        WARY: wary.assess,
        "One plain eager pass": lambda pixels: network(torch.from_numpy(pixels)),
        "`--engine replicate`": Predictor(bundle, options=SamplerOptions(device="cpu", engine="replicate")).assess,
    }
    races = {
        "pixels": race(methods, list(torch.rand(4, 1, *bundle.manifest.input_shape).numpy()), rounds=9),
        "a JPEG": race({"Demur": plain.predict, WARY: wary.predict}, photos()[:1], rounds=15),
    }
    for start, timings in races.items():
        rows = [[name, timing, short(timing.ms / timings["Demur"].ms)] for name, timing in timings.items()]
        print_table(
            f"{bundle.name}, T = {bundle.manifest.samples}, from {start} to decision", ["", "ms", "/ Demur"], rows
        )


if __name__ == "__main__":
    print(hardware())
    main(sys.argv[1])
