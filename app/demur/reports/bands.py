"""Divide images into subgroups by one column of their table. Many different numbers go into bands."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from demur.arrays import Indices

BLANK = "(blank)"
BANDS, MOST_UNBANDED = 4, 12
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
AGE = re.compile(r"(\d{1,3}) ?([YMWD]|(?i:years?|yrs?|months?|weeks?|days?))")  # as DICOM or a person writes it
YEARS = {"Y": 1, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}


def subgroups_of(cells: Sequence[str], *, may_band: bool = True) -> dict[str, Indices]:
    """Each subgroup's name and rows: numbers in rising order, then texts, such as `90+`, then blanks."""
    numbers = _numbers(cells)
    is_number = np.isfinite(numbers)
    distinct = np.unique(numbers[is_number])
    if not may_band:  # ids, of which 1.1 and 1.10 are two
        as_written, number_in = np.array(cells), dict(zip(cells, numbers, strict=True))
        ids = sorted(set(as_written[is_number].tolist()), key=lambda cell: (number_in[cell], cell))
        groups = {name: np.flatnonzero(as_written == name) for name in ids}
    elif len(distinct) > MOST_UNBANDED:
        groups = _banded(numbers)
    else:
        by_value = [np.flatnonzero(numbers == value) for value in distinct]
        groups = {cells[rows[0]]: rows for rows in by_value}

    by_text: dict[str, list[int]] = {}
    for row in np.flatnonzero(~is_number).tolist():
        by_text.setdefault(cells[row].casefold(), []).append(row)
    for text in sorted(by_text, key=lambda text: (not text, text)):
        groups[cells[by_text[text][0]] or BLANK] = np.array(by_text[text])
    return groups


def _numbers(cells: Sequence[str]) -> np.ndarray:
    """`1,200` is 1.2 only where another cell shows that the comma is the decimal sign."""
    has_decimal_commas = any("," in cell and NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell) for cell in cells)
    if not has_decimal_commas:
        cells = [cell.replace(",", "") if THOUSANDS.fullmatch(cell) else cell for cell in cells]
    return np.array([_number(cell) for cell in cells])


def _number(cell: str) -> float:
    if age := AGE.fullmatch(cell):
        return int(age[1]) * YEARS[age[2][0].upper()]
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan


def _banded(numbers: np.ndarray) -> dict[str, Indices]:
    """About equal in size, with round edges. They follow from the column alone, never from the model's answers."""
    known = numbers[np.isfinite(numbers)]
    quantiles = np.quantile(known, np.arange(1, BANDS) / BANDS)
    width = (np.ptp(quantiles) or np.ptp(known)) / (BANDS - 2)
    power = 10.0 ** math.floor(math.log10(width))
    step = 5 * power if width >= 5 * power else power
    edges = np.unique(np.round(quantiles / step) * step + 0)
    if edges.max() <= known.min():  # most have the least value, as those who never smoked do
        edges = np.unique(known)[1:2]
    texts = [f"{edge:.10g}" for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(texts)]
    names = [f"under {texts[0]}", *between, f"{texts[-1]} and over"]
    band = np.where(np.isfinite(numbers), np.searchsorted([float(text) for text in texts], numbers, side="right"), -1)
    return {name: np.flatnonzero(band == number) for number, name in enumerate(names) if number in band}
