"""Read from a DICOM file the attributes that a report needs, as far as the file allows. It runs in a child process."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.multival import MultiValue

from demur.decision import MAX_CASE_LENGTH, is_plain_text
from demur.hospital.instance import IDS, Instance, with_its_ids

# What the standard requires of a report, and what a PACS files it by.
OF_THE_PATIENT = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
OF_THE_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
# What lays a Segmentation over its image.
OF_THE_IMAGE = (
    *("Modality", "FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient", "PatientOrientation"),
    *("PixelSpacing", "SliceThickness", "LossyImageCompression"),
)
FUNCTIONAL_GROUPS = ("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence")
# In the names of classes that have pixels, but are what some program made of an image.
DERIVED = ("Segmentation", "RT Dose", "Parametric Map", "Spectroscopy")

# Reading stops at the pixels or, if it fails before them, after the series' UID or the patient.
LAST_TAGS = (0x7FE0_0007, 0x0020_000E, 0x0010_0040)
MOST_INFLATED_BYTES = 64 * 2**20
LONGEST_VALUE = 256


def read(content: bytes) -> Instance:
    meta, dataset, pixels = _parts(content)
    _lift_functional_groups(dataset)
    header = {keyword: _text(dataset, keyword) for keyword in (*OF_THE_PATIENT, *OF_THE_STUDY, *OF_THE_IMAGE)}
    for keyword in IDS:
        header[keyword] = (_text(dataset, keyword) or _text(meta, f"MediaStorage{keyword}"))[:MAX_CASE_LENGTH]
    return Instance(
        header=with_its_ids({keyword: value for keyword, value in header.items() if value}, content),
        is_an_image=_is_an_image(uid.UID(header["SOPClassUID"]), dataset),
        description=_text(dataset, "SeriesDescription"),
        transfer_syntax=_text(meta, "TransferSyntaxUID"),
        pixels_sha256=hashlib.sha256(pixels).hexdigest(),
    )


def _is_an_image(sop_class: uid.UID, dataset: Dataset) -> bool:
    """A file that should be one is, even with no pixels, so that it gets a report which says what is wrong."""
    if not sop_class or "Image Storage" in sop_class.name:
        return True
    return "Rows" in dataset and not any(kind in sop_class.name for kind in DERIVED)


def _parts(content: bytes) -> tuple[Dataset, Dataset, bytes]:
    """Its file meta, its attributes, and what follows those."""
    file, meta = BytesIO(content), Dataset()
    with suppress(Exception):  # pydicom raises all kinds
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            # pydicom would inflate it without a limit, and read nothing of one that is cut short.
            file = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), MOST_INFLATED_BYTES))
    for last_tag in LAST_TAGS:
        with suppress(Exception):
            file.seek(0)
            return meta, read_partial(file, _is_after(last_tag), force=True), file.read()
    return meta, Dataset(), content


def _is_after(last_tag: int) -> Callable[..., bool]:
    return lambda tag, *_: int.__gt__(tag, last_tag)  # a tag's own comparison is slow


def _lift_functional_groups(dataset: Dataset) -> None:
    """An enhanced image has its place there."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for name in FUNCTIONAL_GROUPS if groups in dataset else ():
            with suppress(Exception):
                dataset.update(dataset[groups][0][name][0])


def _text(dataset: Dataset, keyword: str) -> str:
    """Empty if it is missing or cannot be read. Half of a patient's id might be another's."""
    with suppress(Exception):
        raw = dataset.get_item(keyword)
        if raw is None or (isinstance(raw, RawDataElement) and len(raw.value or b"") < raw.length):
            return ""
        value = dataset[raw.tag].value
        values = value if isinstance(value, MultiValue) else [value]
        text = "\\".join("" if each is None else str(each) for each in values)[:LONGEST_VALUE]
        return (text if is_plain_text(text) else "".join(filter(is_plain_text, text))).strip()
    return ""
