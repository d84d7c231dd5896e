"""What a mask and findings cost: python -m benchmarks.tasks"""

import numpy as np
import onnxruntime
import torch

from benchmarks.timing import hardware, print_table, race, short
from demur import Predictor
from demur.bundle import Bundle, load_bundle
from demur.images.geometry import Geometry
from demur.processes import usable_cores
from demur.runtime.options import SamplerOptions
from demur.sampling.onnx_export import to_onnx

FLOOR, CLASS = "One plain ONNX Runtime pass", "As a class"
ON_A_CPU = SamplerOptions(device="cpu")


def plain_pass(bundle: Bundle):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    graph = to_onnx(bundle.network(), (torch.rand(1, *bundle.manifest.input_shape),), [None])
    session = onnxruntime.InferenceSession(graph, options)
    name = session.get_inputs()[0].name
    return lambda pixels: session.run(None, {name: pixels})


def noise_for(bundle: Bundle) -> list[np.ndarray]:
    return list(np.random.default_rng(0).random((4, 1, *bundle.manifest.input_shape), np.float32))


def masks() -> None:
    bundle = load_bundle("fetal-head")
    predictor, many = (Predictor(bundle, samples=samples, options=ON_A_CPU) for samples in (50, 5000))
    replicating = Predictor(bundle, options=SamplerOptions(device="cpu", engine="replicate"))
    methods = {
        FLOOR: plain_pass(bundle),
        "Demur, T = 50": predictor.assess,
        "The same, with both PNGs at 800 x 540": lambda pixels: predictor.describe(
            predictor.assess(pixels), 0, geometry=Geometry(800, 540)
        ),
        "Input replication, T = 50": replicating.assess,
        "Demur, T = 5,000": many.assess,
    }
    timings = race(methods, noise_for(bundle), rounds=15)
    rows = [[name, each, short(each.ms / timings[FLOOR].ms), f"{each.peak_mb:.0f}"] for name, each in timings.items()]
    print_table("fetal-head, from pixels to a decision", ["", "ms", "/ plain pass", "Peak MB"], rows)


def findings() -> None:
    """The same weights, read as a softmax or as a sigmoid each."""
    as_a_class = load_bundle("blood-cells").with_manifest(certificate=None)
    as_findings = as_a_class.with_manifest(task="findings", activation="sigmoid")

    def answering(bundle: Bundle):
        predictor = Predictor(bundle, options=ON_A_CPU)
        return lambda pixels: predictor.describe(predictor.assess(pixels), 0)

    methods = {CLASS: answering(as_a_class), "As eight findings": answering(as_findings)}
    timings = race(methods, noise_for(as_a_class), rounds=15, memory=False)
    rows = [[name, each, short(each.ms / timings[CLASS].ms)] for name, each in timings.items()]
    print_table("blood-cells, from pixels to a prediction", ["", "ms", "/ class"], rows)


def main() -> None:
    masks()
    findings()


if __name__ == "__main__":
    print(hardware())
    main()
