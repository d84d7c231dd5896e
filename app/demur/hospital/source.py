"""An image's header as highdicom takes it. A faulty value is mended or left empty, so that it spoils no report.

What says whose image it is goes as it came, however faulty: the UIDs, and the patient's name and id.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import numpy as np
from pydicom import Dataset, uid
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.valuerep import DSfloat

from demur.decision import Header
from demur.hospital.instance import IDS

LONGEST = {"SH": 16, "LO": 64, "PN": 64}  # by type of value
TIME = r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?"
ROUNDING = 1e-4
UTF_8 = "ISO_IR 192"
NAME_PARTS, NAME_ALPHABETS = 5, 3


def source_of(header: Header) -> Dataset:
    source = Dataset()
    for keyword in (*IDS, "PatientID"):
        setattr(source, keyword, header.get(keyword, ""))
    source.SOPClassUID = uid.SecondaryCaptureImageStorage  # see `restore_classes`
    source.PatientName = _name(header.get("PatientName", ""))
    if issuer := header.get("IssuerOfPatientID"):
        source.IssuerOfPatientID = issuer
    source.PatientSex = _if_like("[MFO]", header.get("PatientSex", "").upper())
    source.PatientBirthDate, source.StudyDate = (
        _date(header.get(name, "")) for name in ("PatientBirthDate", "StudyDate")
    )
    source.StudyTime = _if_like(TIME, header.get("StudyTime", "").replace(":", ""))
    # Cut short, these might name another order or person.
    source.StudyID = _if_it_fits(header.get("StudyID", ""), LONGEST["SH"])
    source.AccessionNumber = _if_it_fits(header.get("AccessionNumber", ""), LONGEST["SH"])
    source.ReferringPhysicianName = _if_it_fits(_name(header.get("ReferringPhysicianName", "")), LONGEST["PN"])
    return source


def source_with_its_place(header: Header, rows: int, columns: int) -> Dataset:
    """For a Segmentation. Without a whole place in the patient, that refers to its image pixel by pixel."""
    source = source_of(header)
    source.Rows, source.Columns, source.Modality = rows, columns, "OT"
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


def restore_classes(document: Dataset, headers: Iterable[Header]) -> None:
    """highdicom is shown every image as the plainest kind. It fails on a class that it does not know, and on a file
    that lacks what its class requires. So its references to them must be put right.
    """
    classes = {header["SOPInstanceUID"]: header["SOPClassUID"] for header in headers}
    for sequence in (element for element in document.iterall() if element.VR == "SQ"):
        for item in sequence.value:
            if sop_class := classes.get(item.get("ReferencedSOPInstanceUID")):
                item.ReferencedSOPClassUID = sop_class


def as_a_short_text(text: str) -> str:
    """Users' text, as one value of the type LO."""
    one_value = re.sub(r"[\x00-\x1f\x7f\\]", " ", text)
    return one_value.encode()[: LONGEST["LO"]].decode(errors="ignore").strip() or "?"


def character_set_for(document: Dataset, header: Header) -> str:
    """UTF-8, which holds any text. But many a reader limits bytes, and there a Cyrillic name takes twice as many.

    So where one would be too long, the image's own set is taken, if that holds all of the document's text.
    """
    declared = header.get("SpecificCharacterSet")
    copied = (element for element in document if element.VR in LONGEST)
    if not declared or all(len(str(element.value).encode()) <= LONGEST[element.VR] for element in copied):
        return UTF_8
    texts = {str(element.value) for element in document.iterall() if element.VR in (*LONGEST, "UT")}
    encodings = convert_encodings(declared.split("\\"))
    holds_all = all(decode_bytes(encode_string(text, encodings), encodings, set()) == text for text in texts)
    return declared if holds_all else UTF_8


def _name(name: str) -> str:
    """With every word of it, but no more parts than a name can have. HL7's, from which many come, have more."""

    def joined(parts: list[str], separator: str, most: int) -> str:
        surplus = [part for part in parts[most - 1 :] if part]
        return separator.join(parts if len(parts) <= most else [*parts[: most - 1], " ".join(surplus)])

    alphabets = joined(name.replace("\\", " ").split("="), "=", NAME_ALPHABETS).split("=")
    return "=".join(joined(each.split("^"), "^", NAME_PARTS) for each in alphabets)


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
