"""What the runtime must know about a network: where it drops units, and how much memory it takes."""

import json
from dataclasses import asdict, dataclass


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

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Anatomy":
        fields = json.loads(text)
        sites = tuple(Site(site["rate"], tuple(site["shape"]), site["batch_axis"]) for site in fields["sites"])
        return cls(sites, tuple(fields["taps"]), fields["trunk_bytes"], fields["sampled_bytes"])
