"""An image's header as highdicom takes it. A faulty value is mended or left empty, so that it spoils no report.

What says whose image it is goes as it came, however faulty: the UIDs, and the patient's name and id.
"""

import math
import re
from contextlib import suppress
from datetime import date

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import DSfloat

from demur.decision import Header
from demur.hospital.instance import IDS

LONGEST_CODE, LONGEST_TEXT = 16, 64  # in bytes, of the types SH and LO
TIME = r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?"
DIRECTIONS = r"[APRLHF]{1,3}\\[APRLHF]{1,3}"
ROUNDING = 1e-3


def source_of(header: Header) -> Dataset:
    source = Dataset()
    for keyword in (*IDS, "PatientName", "PatientID"):
        setattr(source, keyword, header.get(keyword, ""))
    if issuer := header.get("IssuerOfPatientID"):
        source.IssuerOfPatientID = issuer
    source.PatientSex = _if_like("[MFO]", header.get("PatientSex", "").upper())
    source.PatientBirthDate, source.StudyDate = (
        _date(header.get(name, "")) for name in ("PatientBirthDate", "StudyDate")
    )
    source.StudyTime = _if_like(TIME, header.get("StudyTime", "").replace(":", ""))
    # Cut short, these might name another order or person.
    source.StudyID = _if_it_fits(header.get("StudyID", ""), LONGEST_CODE)
    source.AccessionNumber = _if_it_fits(header.get("AccessionNumber", ""), LONGEST_CODE)
    source.ReferringPhysicianName = _if_it_fits(header.get("ReferringPhysicianName", ""), LONGEST_TEXT)
    return source


def source_with_its_place(header: Header, rows: int, columns: int) -> Dataset:
    """For a Segmentation. Without a whole place in the patient, that refers to its image pixel by pixel."""
    source = source_of(header)
    source.SOPClassUID = uid.SecondaryCaptureImageStorage  # of which highdicom demands nothing further
    source.Rows, source.Columns, source.Modality = rows, columns, "OT"
    source.PatientOrientation = _if_like(DIRECTIONS, header.get("PatientOrientation", ""))
    if header.get("LossyImageCompression") == "01":
        source.LossyImageCompression = "01"

    frame = header.get("FrameOfReferenceUID")
    position, orientation = _numbers(header, "ImagePositionPatient", 3), _numbers(header, "ImageOrientationPatient", 6)
    spacing, thickness = _numbers(header, "PixelSpacing", 2), _numbers(header, "SliceThickness", 1)
    if frame and position and orientation and spacing and min(spacing) > 0 and _is_orthonormal(orientation):
        source.FrameOfReferenceUID = frame
        source.ImagePositionPatient, source.ImageOrientationPatient = position, orientation
        source.PixelSpacing = spacing
        source.SliceThickness = thickness[0] if thickness and thickness[0] > 0 else 1  # a Segmentation must have one
    return source


def as_a_short_text(text: str) -> str:
    """Users' text, as one value of the type LO."""
    one_value = re.sub(r"[\x00-\x1f\x7f\\]", " ", text)
    return one_value.encode()[:LONGEST_TEXT].decode(errors="ignore").strip() or "?"


def _if_like(pattern: str, value: str) -> str:
    return value if re.fullmatch(pattern, value, re.ASCII) else ""


def _if_it_fits(value: str, most: int) -> str:
    return value if len(value) <= most and "\\" not in value else ""


def _date(value: str) -> str:
    """Old devices write 1997.04.24."""
    with suppress(ValueError):
        return date.fromisoformat(_if_like(r"[12]\d{7}", re.sub(r"[./-]", "", value))).strftime("%Y%m%d")
    return ""


def _numbers(header: Header, keyword: str, count: int) -> list[float]:
    with suppress(ValueError):
        numbers = [float(part) for part in header.get(keyword, "").split("\\")]
        if len(numbers) == count and all(map(math.isfinite, numbers)):
            return [DSfloat(number, auto_format=True) for number in numbers]
    return []


def _is_orthonormal(orientation: list[float]) -> bool:
    axes = np.reshape(orientation, (2, 3))
    return bool(np.allclose(axes @ axes.T, np.eye(2), atol=ROUNDING))
