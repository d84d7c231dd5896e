"""What ties one case to another: the same picture, the same file, or the same patient."""

import hashlib
import re
import unicodedata

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from demur.images import Pixels

Indices = NDArray[np.intp]
Hashes = NDArray[np.int64]


def hash_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


def fingerprint(pixels: Pixels) -> int:
    """A hash of what the network sees, so a renamed or losslessly converted copy has the same one."""
    return hash_of(np.rint(pixels * 255).astype(np.uint8).tobytes())


def one_spelling(group: str) -> str:
    """`P-007`, `p 7` and `P7` are one patient, and so are `12`, `012` and a spreadsheet's `12.0`."""
    text = unicodedata.normalize("NFKC", group).casefold().strip()
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    words = re.findall(r"\d+|[^\W\d_]+", text)
    return " ".join(word.lstrip("0") or "0" for word in words) or text


def sharing_a_mark(marks: Hashes) -> Indices:
    """[pairs, 2]: each case, with the first case that has one of its marks."""
    _, first, same = np.unique(marks.ravel(), return_index=True, return_inverse=True)
    return np.stack([np.arange(marks.size) // marks.shape[1], first[same] // marks.shape[1]], axis=1)


def units_of(cases: int, pairs: Indices) -> Indices:
    """A number for each case, shared by all that the pairs tie together, however indirectly."""
    links = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(cases, cases))
    return np.asarray(connected_components(links, directed=False)[1], np.intp)
