"""DICOM images to send, and what Demur's documents say."""

import subprocess
from io import BytesIO
from itertools import count

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, FileMetaDataset, config, uid

from support import require_program
from support.traffic import foreign, shape

_patients = count(1)


def instance(pixels=None, *, like=None, sop_class=uid.SecondaryCaptureImageStorage, **attributes):
    """A new patient's, or in the series of `like`. An attribute that is None is left out."""
    pixels = disc() if pixels is None else pixels
    dataset, number = Dataset(), next(_patients)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, "RGB" if pixels.shape[-1] == 3 else "MONOCHROME2", 8 * pixels.itemsize)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = sop_class
    usual = {
        "PatientName": f"Nonymous^Number {number}",
        "PatientID": f"NONYMOUS-{number}",
        "PatientBirthDate": "19800229",
        "PatientSex": "F",
        "StudyInstanceUID": uid.generate_uid(),
        "StudyDate": "20260102",
        "StudyTime": "080000",
        "StudyID": "1",
        "AccessionNumber": f"ORDER-{number}",
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": "OT",
    }
    inherited = {keyword: like.get(keyword) for keyword in usual} if like else {}
    with config.disable_value_validation():
        for keyword, value in (usual | inherited | attributes).items():
            if value is not None:
                setattr(dataset, keyword, value)
            elif keyword in dataset:
                delattr(dataset, keyword)
    return dataset


def disc():
    return np.asarray(Image.open(BytesIO(shape("disc")[0])))


def square():
    return np.asarray(Image.open(BytesIO(shape("square")[0])))


def unfamiliar():
    return np.asarray(Image.open(BytesIO(foreign())))


def as_a_file(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format="SOPInstanceUID" in dataset)
    return file.getvalue()


def items_of(document, *names):
    """Those with one of these names, at any depth."""
    for item in document.get("ContentSequence", []):
        if item.ConceptNameCodeSequence[0].CodeMeaning in names:
            yield item
        yield from items_of(item, *names)


def said(document, name):
    """The value of each item of that name: its text, its number, or the instance that it points to."""

    def value_of(item):
        if item.ValueType == "NUM":
            return float(item.MeasuredValueSequence[0].NumericValue)
        return item.TextValue if item.ValueType == "TEXT" else item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID

    return [value_of(item) for item in items_of(document, name)]


def predecessors(report):
    studies = report.get("PredecessorDocumentsSequence", [])
    series = [each for study in studies for each in study.ReferencedSeriesSequence]
    return [reference.ReferencedSOPInstanceUID for each in series for reference in each.ReferencedSOPSequence]


def verifiers(report):
    names = [str(observer.VerifyingObserverName) for observer in report.get("VerifyingObserverSequence", [])]
    assert report.VerificationFlag == ("VERIFIED" if names else "UNVERIFIED")
    return names


def errors_in(file):
    """As dciodvfy finds them. It must know what kind of document it has, and DCMTK must be able to show a report."""
    done = subprocess.run([require_program("dciodvfy"), file], capture_output=True, text=True, errors="replace")
    lines = done.stderr.splitlines()
    assert {"ComprehensiveSR", "Segmentation"} & set(lines), lines
    if "ComprehensiveSR" in lines:
        subprocess.run([require_program("dsrdump"), file], capture_output=True, check=True)
    return [line for line in lines if not line.startswith(("Warning", "ComprehensiveSR", "Segmentation"))]


def read(file):
    with config.disable_value_validation():
        dataset = pydicom.dcmread(file)
        list(dataset.iterall())
    return dataset
