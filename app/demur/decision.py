"""What a door gives the serving core, and what it gets back."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from demur.schema import Prediction

DEFAULT_SOURCE = "default"
DEFAULT_TOP_K = 20
MAX_SOURCE_LENGTH, MAX_CASE_LENGTH = 64, 128
# Controls and line breaks. Joiners and wide spaces are part of writing in many scripts.
NOT_TEXT = ("Cc", "Zl", "Zp")
NOT_DECIDED = "It got no decision, through no fault of its own. Send it again."

Header = Mapping[str, str]  # DICOM attributes by keyword. As in a file, a backslash parts several values.


def is_plain_text(text: str) -> bool:
    """As a source and a case id must be."""
    return not any(unicodedata.category(character) in NOT_TEXT for character in text)


@dataclass(frozen=True, repr=False)
class Arrival:
    """What is on record of a file that came by DICOM or from the inbox, where no caller waits for the answer."""

    key: str  # a hash of what names it, which is the same when it is sent again
    transfer_syntax: str = ""
    pixels_sha256: str = ""  # as they are encoded
    patient: str = ""  # a hash of whose it is, if it says
    header: Header = field(default_factory=dict)
    report_per: Literal["image", "study"] | None = None  # None if no DICOM peer is to hear of it
    file: str | None = None  # its path within the inbox's folder `done`
    mask_png: str | None = None  # once it is decided

    def is_a_copy_of(self, other: "Arrival") -> bool:
        """A sender may encode an instance anew. Other pixels in the same encoding are another image, by any name."""
        is_encoded_anew = self.transfer_syntax != other.transfer_syntax
        return self.key == other.key and (is_encoded_anew or self.pixels_sha256 == other.pixels_sha256)


@dataclass(frozen=True)
class Upload:
    """One image file, with all that its sender asked for."""

    content: bytes = field(repr=False)
    frame: int | None = None
    source: str = DEFAULT_SOURCE  # the device or site that made it
    case: str | None = field(default=None, repr=False)  # the slide, study or patient
    model: str | None = None  # by default, the first
    top_k: int = DEFAULT_TOP_K  # how many classes to list
    draws: bool = False  # whether to list each sample's probabilities
    request_id: str | None = field(default=None, repr=False)
    arrival: Arrival | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Draw:
    """How an image was drawn for checking."""

    chance: float
    weights: Mapping[str, float]  # in each audit that it counts in, by that audit's scope
    # Only an even sample may certify. These say that neither its score nor its source got it drawn, or not its score.
    representative: bool = True
    representative_of_source: bool = True


@dataclass(frozen=True)
class Decision:
    """One version's answer about one image, as it is recorded."""

    id: str  # made by the server. A request id is the client's, and may repeat.
    prediction: Prediction
    upload: Upload
    image_sha256: str
    opinion: str  # what the model said, as its task writes that. This and the next are before any watch had a say.
    confident: bool  # it answered: for findings, at least one
    covered_by_certificate: bool  # even where the watch has withheld the guarantee
    draw: Draw | None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    suspicion: float | None = None  # for a model that calls cases

    @property
    def audited(self) -> bool:
        return self.draw is not None

    @property
    def needs_a_person(self) -> bool:
        return self.prediction.abstain or self.audited

    @property
    def may_be_kept(self) -> bool:
        """Whether a person may have to see its image, for its own sake or for the call on its case."""
        return self.needs_a_person or (self.suspicion is not None and self.upload.case is not None)
