"""Read from a DICOM file the attributes that a report needs, as far as the file allows.

A short header is read in this process, since its length bounds the cost. A long one is read in a child, as pixels are.
"""

import hashlib
import logging
import threading
import warnings
import zlib
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from typing import NamedTuple

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import PersonName

from demur.decision import MAX_CASE_LENGTH, is_plain_text
from demur.errors import ImageError
from demur.hospital.instance import IDS, Instance, with_its_ids
from demur.images.isolation import Decoders
from demur.images.reading import ORDINARY_CPU_SECONDS
from demur.processes import NICENESS

# What the standard requires of a report, and what a PACS files it by.
OF_THE_PATIENT = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
OF_THE_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
# What lays a Segmentation over its image.
OF_THE_IMAGE = (
    *("Modality", "FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient"),
    *("PixelSpacing", "SliceThickness", "LossyImageCompression"),
)
KEPT = (*IDS, *OF_THE_PATIENT, *OF_THE_STUDY, *OF_THE_IMAGE, "SpecificCharacterSet")
FUNCTIONAL_GROUPS = ("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence")
# In the names of classes that have pixels, but are what some program made of an image.
DERIVED = ("Segmentation", "RT Dose", "Parametric Map", "Spectroscopy")

# Reading stops at the pixels or, if it fails before them, after the series' UID or the patient.
LAST_TAGS = (0x7FE0_0007, 0x0020_000E, 0x0010_0040)
PIXELS_GROUP = 0x7FE0
SHORT_BYTES, LONG_BYTES, LONG_SECONDS = 2**16, 2**26, 30
LONGEST_VALUE = 256
# Windows writes letters such as Š where Latin-1 has control codes, and calls that Latin-1.
WINDOWS_LETTERS = {code: bytes([code]).decode("cp1252", errors="ignore") for code in range(0x80, 0xA0)}

_for_long_headers, _one_long_header = Decoders(NICENESS), threading.Lock()
_tag = cache(Tag)


class Parts(NamedTuple):
    meta: Dataset
    attributes: Dataset
    pixels_at: int | None  # None if reading did not get to any


def read_instance(content: bytes) -> Instance:
    _silence_pydicom()
    parts = _parts(content, SHORT_BYTES)
    is_deflated = _text(parts.meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    if parts.pixels_at is None and (len(content) > SHORT_BYTES or is_deflated):
        with _one_long_header, suppress(ImageError):  # then its start is all that is known
            return _for_long_headers.run(partial(_read_a_long_one, content), 0, LONG_SECONDS, ORDINARY_CPU_SECONDS)
    return _instance(parts, content)


def _read_a_long_one(content: bytes) -> Instance:
    return _instance(_parts(content, LONG_BYTES), content)


def _silence_pydicom() -> None:
    """It quotes the values that it finds fault with."""
    warnings.filterwarnings("ignore", module=f"pydicom|{__name__}")
    logging.getLogger("pydicom").disabled = True


def _instance(parts: Parts, content: bytes) -> Instance:
    meta, attributes, pixels_at = parts
    _lift_functional_groups(attributes)
    header = {keyword: _text(attributes, keyword) for keyword in KEPT}
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        header[keyword] = header[keyword] or _text(meta, f"MediaStorage{keyword}")
    for keyword in IDS:
        header[keyword] = header[keyword].partition("\\")[0][:MAX_CASE_LENGTH]
    return Instance(
        header=with_its_ids({keyword: value for keyword, value in header.items() if value}, content),
        is_an_image=_is_an_image(uid.UID(header["SOPClassUID"]), has_pixels=pixels_at is not None),
        description=_text(attributes, "SeriesDescription"),
        transfer_syntax=_text(meta, "TransferSyntaxUID"),
        pixels_sha256=hashlib.sha256(memoryview(content)[pixels_at:]).hexdigest(),
    )


def _is_an_image(sop_class: uid.UID, *, has_pixels: bool) -> bool:
    """A file that should be one is, even with no pixels, so that it gets a report which says what is wrong."""
    if not sop_class or "Image Storage" in sop_class.name:
        return True
    return has_pixels and not any(kind in sop_class.name for kind in DERIVED)


def _parts(content: bytes, most_bytes: int) -> Parts:
    file, meta, inflated = BytesIO(content[:most_bytes]), Dataset(), None
    with suppress(Exception):  # pydicom raises all kinds
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if _text(meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            # pydicom would inflate it without a limit, and read nothing of one that is cut short.
            inflated = BytesIO()
            inflated.write(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), most_bytes))
    for last_tag in LAST_TAGS:
        with suppress(Exception):
            attributes, next_tag = _read_up_to(last_tag, inflated or file)
            if Tag(next_tag).group != PIXELS_GROUP:
                return Parts(meta, attributes, None)
            return Parts(meta, attributes, 0 if inflated else file.tell())  # deflating mixes the pixels with the rest
    return Parts(meta, Dataset(), None)


def _read_up_to(last_tag: int, file: BytesIO) -> tuple[Dataset, int]:
    """Also the last tag that it came to."""
    latest = 0

    def is_past_it(tag: int, *_: object) -> bool:
        nonlocal latest
        latest = int(tag)
        return latest > last_tag

    file.seek(0)
    return read_partial(file, is_past_it, force=True), latest


def _lift_functional_groups(dataset: Dataset) -> None:
    """An enhanced image has its place there."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        if _tag(groups) not in dataset:
            continue
        for name in FUNCTIONAL_GROUPS:
            with suppress(Exception):
                dataset.update(dataset[groups][0][name][0])


def _text(dataset: Dataset, keyword: str) -> str:
    """Empty if it is missing, cannot be read or is cut short: half of a patient's id might be another's."""
    with suppress(Exception):
        raw = dataset.get_item(_tag(keyword))
        if raw is None or (isinstance(raw, RawDataElement) and len(raw.value or b"") < raw.length):
            return ""
        value = dataset[raw.tag].value
        values = value if isinstance(value, MultiValue) else [value]
        text = "\\".join("" if each is None else str(each) for each in values)[:LONGEST_VALUE]
        if isinstance(value, PersonName) and not dataset.get("SpecificCharacterSet"):
            with suppress(UnicodeError):  # many a device writes UTF-8 without saying so, and pydicom reads Latin-1
                text = text.encode("latin-1").decode()
        if not text.isprintable():
            text = "".join(filter(is_plain_text, text.translate(WINDOWS_LETTERS)))
        return text.strip()
    return ""
