"""What the doors need to know of a DICOM instance, whether or not its image can be read."""

import hashlib
import uuid
from dataclasses import dataclass

from demur.decision import Header

IDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"


@dataclass(frozen=True, repr=False)
class Instance:
    header: Header  # it always has the `IDS`
    is_an_image: bool = True
    description: str = ""  # of its series
    transfer_syntax: str = ""
    pixels_sha256: str = ""

    @property
    def patient(self) -> list[str]:
        """What tells one from another. It is empty if the instance names nobody."""
        header = self.header
        keywords = ("PatientID", "IssuerOfPatientID") if "PatientID" in header else ("PatientName", "PatientBirthDate")
        return [f"{keyword} {header[keyword]}" for keyword in keywords if keyword in header]


def with_its_ids(header: Header, content: bytes) -> Header:
    """A report needs them, so those that are missing are made up: the same ones each time, and no other patient's."""
    instance = header.get("SOPInstanceUID") or uid_for("instance", hashlib.sha256(content).hexdigest())
    series = header.get("SeriesInstanceUID") or uid_for("series", instance)
    study = header.get("StudyInstanceUID") or uid_for("study", header.get("PatientID", ""), series)
    sop_class = header.get("SOPClassUID") or SECONDARY_CAPTURE
    return {**header, **dict(zip(IDS, (study, series, instance, sop_class), strict=True))}


def uid_for(*names: str) -> str:
    """The same for the same names. PS3.5 B.2 makes a UID of any UUID."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ascii(names)).int}"
