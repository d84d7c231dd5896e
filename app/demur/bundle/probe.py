"""How a network reacts to fixed inputs. A version cannot see the network's code, or the processor's kernels."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Array
from demur.bundle.certificate import Certificate
from demur.bundle.manifest import Manifest
from demur.runtime.masks import fixed_noise
from demur.runtime.options import Precision
from demur.runtime.sampler import SamplesArrays, require_variation

NORM_TOLERANCE = 0.01  # wide enough for another GPU's float16
OUTPUT_TOLERANCE: dict[Precision, float] = {"float32": 1e-3, "int8": 1e-4, "tf32": 0.02, "float16": 0.02}
MIXTURES = 4
MAPS = 16  # samples of a mask. All of them could take too much memory.


@dataclass(frozen=True)
class Probe:
    norms: tuple[float, ...]  # of one input's samples and features
    outputs: tuple[float, ...]  # fixed mixtures of the mean outputs for three inputs, so class order matters

    @classmethod
    def of(cls, sampler: SamplesArrays, manifest: Manifest) -> "Probe":
        """It also warms the sampler up."""
        noise = fixed_noise(1, *manifest.input_shape)
        # Like a real image after normalising, and with the extremes at which integer kernels saturate.
        smooth, harsh = (manifest.preprocessing.normalise(image) for image in (np.sort(noise), noise.round()))
        span = range(min(MAPS, manifest.samples)) if manifest.as_task().draws_pixels else None
        draws = [sampler(image, span) for image in (noise, smooth, harsh)]
        samples, features = draws[0].outputs.astype(np.float64), draws[0].features
        require_variation(np.concatenate([each.outputs for each in draws], axis=1))
        norms = [float(np.linalg.norm(part)) for part in (samples, samples.std(0), samples[0], features)]
        return cls(tuple(norms), tuple(mixture for each in draws for mixture in _mixtures(each.outputs)))

    def reproduces(self, certificate: Certificate, precision: Precision) -> bool:
        if len(certificate.probe) != len(self.norms) or len(certificate.probe_outputs) not in (0, len(self.outputs)):
            return False
        if not np.allclose(certificate.probe, self.norms, rtol=NORM_TOLERANCE, atol=0):
            return False
        if not certificate.probe_outputs:  # the first release stored only the norms
            return True
        allowed = OUTPUT_TOLERANCE[precision] * np.abs(certificate.probe_outputs).max()
        return bool(np.allclose(certificate.probe_outputs, self.outputs, rtol=0, atol=allowed))


def _mixtures(outputs: Array) -> list[float]:
    mean = outputs.mean(0, np.float64).ravel()
    mixtures: list[float] = ((fixed_noise(MIXTURES, len(mean)) - 0.5) * mean).sum(1).tolist()
    return mixtures
