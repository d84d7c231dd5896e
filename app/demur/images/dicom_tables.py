"""DICOM's look-up tables, in each way that PS3.3 C.11.1.1, C.11.2.1.1 and C.7.6.3.1.5 let them be stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset

from demur.errors import ImageError
from demur.images.intensity import Range, Samples

WORD = 2**16
SPARE_BITS = 2  # a table that leaves so many of its declared bits empty has declared too many


@dataclass(frozen=True)
class Table:
    first: int  # the input that the first entry is for. Inputs beyond either end get the entry there.
    entries: Samples
    bits: int

    @classmethod
    def read(cls, descriptor: Any, data: Any, dataset: Dataset, inputs: Range) -> "Table":
        """`inputs` are the lowest and highest that the table could be asked for."""
        if descriptor is None or data is None or len(descriptor) != 3:
            raise ImageError("The DICOM file names a look-up table, but lacks its descriptor or its data.")
        count, first, bits = descriptor
        is_implicit, is_little_endian = dataset.original_encoding
        if isinstance(data, bytes):
            words = np.frombuffer(data + b"\0" * (len(data) % 2), "<u2" if is_little_endian else ">u2")
        else:
            words = np.atleast_1d(data).astype(np.uint16)
        count = count % WORD or WORD
        is_packed = len(words) == (count + 1) // 2 < count  # two 8-bit entries to a word, the first in its low byte
        entries = words.astype("<u2").view(np.uint8) if is_packed else words
        return cls(
            _first_input(first, bool(is_implicit), inputs), entries[:count].astype(np.int64), 8 if is_packed else bits
        )

    def look_up(self, values: Samples) -> Samples:
        return self.entries.take(np.subtract(values, self.first, dtype=np.int32, casting="unsafe"), mode="clip")

    @property
    def white(self) -> int:
        """The highest value of its depth: the declared one, unless its entries show that to be untrue."""
        used = int(self.entries.max()).bit_length()
        is_untrue = used > self.bits or (self.bits > 8 and used <= self.bits - SPARE_BITS)
        return int(2 ** (max(8, used) if is_untrue else self.bits)) - 1


def _first_input(stored: int, is_implicit: bool, inputs: Range) -> int:
    """It is signed if the inputs can be negative. Implicit VR does not say so, and pydicom guesses from the pixels."""
    unsigned, (lowest, highest) = stored % WORD, inputs
    if unsigned < WORD // 2:
        return unsigned
    if is_implicit:
        return unsigned - WORD if lowest < 0 else unsigned
    return unsigned - WORD if stored < 0 or unsigned > highest else unsigned
