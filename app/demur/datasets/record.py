"""What a model remembers of the images that it has spent: hashes, never pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from demur.datasets.cases import Part
from demur.datasets.identity import Indices
from demur.datasets.image_set import ImageSet
from demur.datasets.lookalikes import WORDS, similar_pairs
from demur.images import Preprocessing

Use = Part | Literal["borrowed"]  # borrowed: a `val` image that certified, for want of others


@dataclass(frozen=True)
class Record:
    """The content of a model's `splits` file."""

    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def knows_training(self) -> bool:
        """False for an imported model, whose training only its owner knows."""
        return "train" in self.arrays

    @classmethod
    def merged(cls, records: Sequence["Record"]) -> "Record":
        """Of an ensemble: what any member has used is spent."""
        arrays: dict[str, NDArray[Any]] = {}
        for record in records:
            for name, values in record.arrays.items():
                if name == "preprocessing":
                    arrays.setdefault(name, values)
                else:
                    arrays[name] = np.unique(np.concatenate([arrays.get(name, values), values]), axis=0)
        return cls(arrays)

    def preprocessing(self, today: Preprocessing) -> Preprocessing:
        """That under which its hashes were taken."""
        if "preprocessing" in self.arrays:
            return Preprocessing.model_validate_json(self.arrays["preprocessing"].tobytes())
        if not self.arrays:
            return today
        # The first release did not note it. If it is not today's, it most likely was the default.
        return Preprocessing(size=today.size, channels=today.channels, mean=today.mean, std=today.std)

    def holds(self, images: ImageSet, use: Use) -> NDArray[np.bool_]:
        """For each case, whether it, a copy of it or its patient was put to this use."""
        found = np.asarray(np.isin(images.marks, self.arrays.get(use, [])).any(1))
        if f"{use}.sketches" in self.arrays:
            own = images.sketches.reshape(-1, WORDS)
            pairs = np.sort(similar_pairs(np.concatenate([own, self.arrays[f"{use}.sketches"]])))
            across = (pairs[:, 0] < len(own)) & (pairs[:, 1] >= len(own))
            found[pairs[across, 0] // images.sketches.shape[1]] = True
        return found

    def adding(self, images: ImageSet, uses: Mapping[Use, Indices]) -> "Record":
        arrays = dict(self.arrays)
        arrays["preprocessing"] = np.frombuffer(images.recognise_as.model_dump_json().encode(), np.uint8)
        for use, indices in uses.items():
            marks, sketches = images.marks[indices].ravel(), images.sketches[indices, 0]
            arrays[use] = np.union1d(arrays.get(use, marks), marks)
            if use != "test":
                known = arrays.get(f"{use}.sketches", sketches)
                arrays[f"{use}.sketches"] = np.unique(np.concatenate([known, sketches]), axis=0)
        return Record(arrays)
