"""How much of the patient one pixel of a DICOM image covers. Where that is in doubt, there is no figure."""

import math
from contextlib import suppress

from pydicom import Dataset

# Codes of an ultrasound region (PS3.3 C.8.5.5.1).
TWO_DIMENSIONAL, CENTIMETRES = 1, 3
MM2_PER_CM2 = 100
ROUNDING = 0.02


def pixel_area(dataset: Dataset) -> float | None:
    """In square millimetres. ImagerPixelSpacing is not taken: it is at the detector, where the body is magnified."""
    with suppress(AttributeError, TypeError, ValueError):  # a malformed spacing must not cost the image
        stated, of_regions = _of_spacing(dataset), _of_ultrasound_regions(dataset)
        if stated and of_regions and not math.isclose(stated, of_regions, rel_tol=ROUNDING):
            return None
        area = stated or of_regions
        if area and 0 < area < math.inf:
            return area
    return None


def _of_spacing(dataset: Dataset) -> float | None:
    if not dataset.get("PixelSpacing"):
        return None
    between_rows, between_columns = map(float, dataset.PixelSpacing)
    return between_rows * between_columns if between_rows > 0 else None


def _of_ultrasound_regions(dataset: Dataset) -> float | None:
    """Only if all of its pictures have one scale. A Doppler trace beside them has time along one side."""
    pictures = [
        region
        for region in dataset.get("SequenceOfUltrasoundRegions") or []
        if region.RegionSpatialFormat == TWO_DIMENSIONAL
        and region.PhysicalUnitsXDirection == region.PhysicalUnitsYDirection == CENTIMETRES
    ]
    if any(_sticks_out(region, dataset) for region in pictures):  # the image was shrunk, and the scale left as it was
        return None
    areas = {abs(region.PhysicalDeltaX * region.PhysicalDeltaY) * MM2_PER_CM2 for region in pictures}
    return float(areas.pop()) if len(areas) == 1 else None


def _sticks_out(region: Dataset, image: Dataset) -> bool:
    right, bottom = region.get("RegionLocationMaxX1") or 0, region.get("RegionLocationMaxY1") or 0
    return bool(right > image.Columns or bottom > image.Rows)
