"""Store with a model what its certifying images looked like, for the drift watch."""

from dataclasses import asdict

import numpy as np

from demur.arrays import Indices
from demur.bundle import Bundle
from demur.calibration.measuring import assess_all, signs_for
from demur.datasets import ImageSet
from demur.datasets.record import Record
from demur.errors import CertificationError
from demur.predictor import Predictor
from demur.triage.assessment import Assessment
from demur.watch.reference import Reference

MOST_OF_THEM = 0.9


def with_reference(bundle: Bundle, images: ImageSet, certifying: Indices, found: Assessment) -> Bundle:
    manifest = bundle.manifest
    signs = signs_for(images, certifying, found, manifest.policy.score)
    reference = Reference.of(signs, found.mean.argmax(1), images.units[certifying], len(manifest.labels))
    return bundle.with_arrays("reference", asdict(reference))


def with_late_reference(bundle: Bundle, predictor: Predictor, images: ImageSet) -> Bundle:
    """For a certificate that was issued without one. It must come from the very images that certified."""
    if predictor.certificate is None:
        raise CertificationError(f"{bundle.name} has no certificate to watch. Calibrate it without --watch-only.")
    record = Record(bundle.arrays("splits"))
    certifying = np.flatnonzero(record.holds(images, "calibration") | record.holds(images, "borrowed"))
    if len(certifying) < MOST_OF_THEM * predictor.certificate.cases:
        raise CertificationError(
            f"Only {len(certifying):,} of the {predictor.certificate.cases:,} images that certified {bundle.name} are "
            "here. Give the data that it was calibrated on, or calibrate it anew."
        )
    return with_reference(bundle, images, certifying, assess_all(predictor, images, certifying, "Measuring"))
