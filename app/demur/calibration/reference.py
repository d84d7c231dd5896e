"""Store with a model what its certifying images looked like, for the drift watch."""

import numpy as np

from demur.arrays import Flags, Indices
from demur.bundle import Bundle
from demur.calibration.measuring import assess_all, signs_for
from demur.datasets import ImageSet
from demur.datasets.record import Record
from demur.errors import CertificationError
from demur.predictor import Predictor
from demur.triage.assessment import Assessment
from demur.watch.reference import MIN_UNITS, Reference, as_arrays

MOST_OF_THEM = 0.9


def with_reference(bundle: Bundle, images: ImageSet, certifying: Indices, found: Assessment) -> Bundle:
    """One of all the images, and one for each source that has enough of them."""
    manifest = bundle.manifest
    signs = signs_for(images, certifying, found, manifest.policy.score)
    predicted, units = found.likeliest, images.units[certifying]

    def reference_of(members: Flags) -> Reference:
        return Reference.of(signs[members], predicted[members], units[members], len(manifest.labels))

    members_of = images.sources_among(certifying, least_units=MIN_UNITS)
    by_source = {source: reference_of(members) for source, members in members_of.items() if not members.all()}
    return bundle.with_arrays("reference", as_arrays(reference_of(np.ones(len(signs), bool)), by_source))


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
