"""What the runtime must know about a network: where it drops units, and how much memory it takes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

MAX_TAPS = 6
MAX_TAP_WIDTH = 4096
LIVE_TENSORS = 4  # how many activations of the largest size a pass holds at once, roughly

Tap = TypeVar("Tap")


@dataclass(frozen=True)
class Site:
    """One dropout call with a rate above zero."""

    rate: float
    shape: tuple[int, ...]  # of one mask, without the batch
    batch_axis: int  # of the tensor that it masks


@dataclass(frozen=True)
class Anatomy:
    sites: tuple[Site, ...]
    taps: tuple[int, ...]  # the tappable calls whose inputs give the features
    trunk_bytes: int  # the memory of one row before the first dropout
    sampled_bytes: int  # and after it
    one_at_a_time: bool = False  # it cannot take a batch of images

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Anatomy":
        fields = json.loads(text)
        sites = tuple(Site(site["rate"], tuple(site["shape"]), site["batch_axis"]) for site in fields["sites"])
        return cls(**fields | {"sites": sites, "taps": tuple(fields["taps"])})


def spread_taps(taps: Sequence[Tap]) -> tuple[Tap, ...]:
    """A few layers from the first to the last."""
    if len(taps) <= MAX_TAPS:
        return tuple(taps)
    return tuple(taps[step * (len(taps) - 1) // (MAX_TAPS - 1)] for step in range(MAX_TAPS))
