"""DICOM, rendered as a viewer would. This module runs in the process that `isolation` starts."""

import zlib
from io import BytesIO

import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import get_decoder

from demur.errors import ImageError, ImageTooLargeError
from demur.images.dicom_colour import colour_picture
from demur.images.dicom_grey import grey_picture
from demur.images.dicom_spacing import pixel_area
from demur.images.geometry import Decoded
from demur.images.intensity import Samples
from demur.images.limits import EXPANDS, check_size, choose_frame
from demur.images.preprocessing import Preprocessing
from demur.images.raster import Layers

# Enhanced multi-frame files keep these in functional groups rather than at the top.
FUNCTIONAL_GROUPS = ("PixelValueTransformationSequence", "FrameVOILUTSequence", "PixelMeasuresSequence")
INFLATED_HEADER_BYTES, INFLATED_BYTES_PER_PIXEL = 64 * 2**20, 4
GUESSED_SYNTAX = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read(data: bytes, preprocessing: Preprocessing, frame: int | None, max_pixels: int) -> Decoded:
    _limit_inflation(data, INFLATED_HEADER_BYTES + INFLATED_BYTES_PER_PIXEL * max_pixels)
    dataset = pydicom.dcmread(BytesIO(data), force=True)
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ImageError("The DICOM file holds no image, or is truncated.")
    check_size(dataset.Columns, dataset.Rows, max_pixels)
    index = choose_frame(int(dataset.get("NumberOfFrames") or 1), frame)
    samples, kind = _decode(dataset, index)
    _lift_functional_groups(dataset, index)
    if dataset.PhotometricInterpretation in ("MONOCHROME1", "MONOCHROME2"):
        picture, profile = grey_picture(dataset, samples, preprocessing.intensity), None
    else:
        picture, profile = colour_picture(dataset, samples, kind, preprocessing.intensity), dataset.get("ICCProfile")
    return Layers(picture, profile=profile, pixel_mm2=pixel_area(dataset)).decoded(preprocessing)


def _limit_inflation(data: bytes, most_bytes: int) -> None:
    """pydicom inflates a deflated file whole, before its size can be read. This counts, and keeps nothing."""
    if uid.DeflatedExplicitVRLittleEndian.encode() not in data:
        return
    file, inflater, size = BytesIO(data), zlib.decompressobj(-zlib.MAX_WBITS), 0
    read_preamble(file, force=True)
    meta = read_dataset(file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2)
    while meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian and (piece := file.read(1024)):
        size += len(inflater.decompress(piece))
        if size > most_bytes:
            raise ImageTooLargeError(EXPANDS)
        if inflater.eof:
            return


def _decode(dataset: Dataset, index: int) -> tuple[Samples, str]:
    """The frame's samples, and their colour space."""
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ImageError("The DICOM file is truncated, or holds no pixel data.")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = GUESSED_SYNTAX[bool(implicit), bool(little)]
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise ImageError("The DICOM file's compression is not supported. Send it uncompressed.") from None
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and not _has_plugin(syntax, "pylibjpeg"):
        raise ImageError("The DICOM file is 12-bit JPEG. Its decoder is GPL: pip install pylibjpeg-libjpeg.")
    if syntax.is_compressed and syntax != uid.RLELossless:
        frames = int(dataset.get("NumberOfFrames") or 1)
        if b"\xff\xd9" not in get_frame(dataset.PixelData, index, number_of_frames=frames)[-16:]:
            raise ImageError("The DICOM file's compressed pixels are truncated.")  # decoders would pad them
    # pydicom turns YBR into RGB only at 8 bits, and takes the stored bits to be the lowest.
    unused_low_bits = 0 if syntax.is_compressed else (dataset.get("HighBit") or 0) + 1 - dataset.get("BitsStored", 64)
    is_raw, is_plain = dataset.get("BitsStored") != 8, unused_low_bits <= 0
    samples, found = get_decoder(syntax).as_array(dataset, index=index, raw=is_raw, correct_unused_bits=is_plain)  # type: ignore[arg-type]
    if unused_low_bits > 0:
        unused_high_bits = dataset.BitsAllocated - 1 - dataset.HighBit
        samples = (samples << unused_high_bits) >> (unused_high_bits + unused_low_bits)
    return samples, str(found["photometric_interpretation"])


def _has_plugin(syntax: uid.UID, name: str) -> bool:
    return name in get_decoder(syntax).available_plugins


def _lift_functional_groups(dataset: Dataset, index: int) -> None:
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for groups in shared + own:
        for name in FUNCTIONAL_GROUPS:
            if groups.get(name):
                dataset.update(groups.get(name)[0])
