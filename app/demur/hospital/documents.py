"""A parcel as a DICOM document, through highdicom. Each time that it is written it is the same, UIDs and dates too."""

import uuid
from base64 import b64decode
from copy import deepcopy
from io import BytesIO
from typing import Any

import highdicom
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from demur import __version__
from demur.hospital.instance import uid_for
from demur.hospital.report_content import OWN_SCHEME, content_of, has_a_segmentation, verifiers_of
from demur.hospital.source import as_a_short_text, character_set_for, restore_classes, source_of, source_with_its_place
from demur.review.dicom_reports import segmentation_id
from demur.review.parcels import Parcel, ReportedImage

REPORT_CLASS = uid.ComprehensiveSRStorage
REPORT_SERIES, SEGMENTATION_SERIES = 9001, 9002  # so that a viewer lists them after the images
HIGHEST_NUMBER = 2**31 - 1

Image.MAX_IMAGE_PIXELS = None  # the masks are Demur's own


def document_for(parcel: Parcel, institution: str) -> Dataset:
    document = _segmentation(parcel) if parcel.kind == "segmentation" else _report(parcel, institution)
    local_time = parcel.time.astimezone()
    document.ContentDate = document.InstanceCreationDate = local_time.strftime("%Y%m%d")
    document.ContentTime = document.InstanceCreationTime = local_time.strftime("%H%M%S.%f")
    del document.ContributingEquipmentSequence
    restore_classes(document, (image.header for image in parcel.images))
    document.SpecificCharacterSet = character_set_for(document, parcel.images[0].header)
    return document


def _report(parcel: Parcel, institution: str) -> Dataset:
    first, verifiers = parcel.images[0], verifiers_of(parcel)
    cannot_tell = first.verdict is not None and first.verdict.value is None
    sources = [source_of(image.header) for image in parcel.images]
    segmentations = [_its_segmentation(image) if has_a_segmentation(parcel, image) else None for image in parcel.images]
    evidence = {each.SOPInstanceUID: each for each in (*sources, *segmentations) if each is not None}
    report = highdicom.sr.ComprehensiveSR(
        evidence=list(evidence.values()),
        content=content_of(parcel, segmentations),
        series_number=REPORT_SERIES,
        is_complete=True,
        is_final=bool(verifiers) and not cannot_tell,
        is_verified=bool(verifiers),
        verifying_observer_name="",
        verifying_organization=as_a_short_text(institution),
        previous_versions=[_reference(first, REPORT_CLASS, id) for id in parcel.detail.predecessors] or None,
        coding_schemes=[highdicom.coding_schemes.CodingSchemeIdentificationItem(OWN_SCHEME, name="Demur")],
        **_identity(parcel, REPORT_CLASS, "report"),
    )
    if verifiers:
        [unsigned] = report.VerifyingObserverSequence
        unsigned.VerificationDateTime = parcel.time.astimezone().strftime("%Y%m%d%H%M%S%z")
        report.VerifyingObserverSequence = [_signed(unsigned, name) for name in verifiers]
    return report


def _signed(unsigned: Dataset, name: str) -> Dataset:
    signed = deepcopy(unsigned)
    signed.VerifyingObserverName = as_a_short_text(name.replace("=", " "))  # which would begin another alphabet
    return signed


def _segmentation(parcel: Parcel) -> Dataset:
    [image] = parcel.images
    assert image.arrival and image.arrival.mask_png and image.task and image.prediction
    mask = np.asarray(Image.open(BytesIO(b64decode(image.arrival.mask_png))))
    source, model = source_with_its_place(image.header, *mask.shape), image.prediction.model
    algorithm = highdicom.AlgorithmIdentificationSequence(
        as_a_short_text(model.name), codes.cid7162.ArtificialIntelligence, model.version
    )
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=as_a_short_text(label),
            segmented_property_category=codes.SCT.Tissue,  # a model's labels are free text, and name no code
            segmented_property_type=codes.SCT.Tissue,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
        )
        for number, label in enumerate(image.task.labels[1:], start=1)
    ]
    segmentation = highdicom.seg.Segmentation(
        source_images=[source],
        pixel_array=mask,
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_number=SEGMENTATION_SERIES,
        device_serial_number="0",
        content_label="OUTLINE",
        omit_empty_frames=False,
        **_identity(parcel, uid.SegmentationStorage, "outline"),
    )
    if "ImagePositionPatient" not in source:  # then the standard asks for this instead, if only empty
        segmentation.PatientOrientation = ""
    for element in segmentation.iterall():
        if element.keyword == "DimensionOrganizationUID":  # highdicom makes a new one each time
            element.value = uid_for("dimensions", parcel.id)
    return segmentation


def _identity(parcel: Parcel, sop_class: uid.UID, noun: str) -> dict[str, Any]:
    first = parcel.images[0]
    reference = _reference(first, sop_class, parcel.id)
    return {
        "sop_instance_uid": reference.SOPInstanceUID,
        "series_instance_uid": reference.SeriesInstanceUID,
        "instance_number": parcel.number % HIGHEST_NUMBER or HIGHEST_NUMBER,
        "series_description": as_a_short_text(f"Demur {noun}: {first.model}"),
        "manufacturer": "Demur",
        "manufacturer_model_name": "Demur",
        "software_versions": __version__,
    }


def _its_segmentation(image: ReportedImage) -> Dataset:
    assert image.prediction and image.prediction.decision_id
    return _reference(image, uid.SegmentationStorage, segmentation_id(image.prediction.decision_id))


def _reference(about: ReportedImage, sop_class: uid.UID, id: str) -> Dataset:
    """To one of Demur's documents. A model's reports on a study share a series. Each Segmentation has its own, since
    a series has only one frame of reference.
    """
    assert about.arrival
    study, patient = about.header["StudyInstanceUID"], about.arrival.patient
    reference = Dataset()
    reference.StudyInstanceUID, reference.SOPClassUID = study, sop_class
    series = (study, patient, about.model) if sop_class == REPORT_CLASS else (id,)
    reference.SeriesInstanceUID = uid_for("series of results", *series)
    reference.SOPInstanceUID = f"2.25.{uuid.UUID(id).int}"
    return reference
