"""A guarantee, the evidence for it, and where that came from."""

from pydantic import Field

from demur.schema import Guarantee, Reason, unless_none
from demur.values import Value, digest


class Counts(Value):
    images: int
    answered: int
    errors: int


class Certificate(Value):
    guarantee: Guarantee
    version: str  # of the model that was tested; any other has no guarantee
    probe: tuple[float, ...]  # how it reacted to a fixed input, since `version` cannot see the network's code
    probe_outputs: tuple[float, ...] = ()  # the same by class, for several inputs
    cases: int  # the certifying images. Stored folders spell it so.
    answered: int
    errors: int
    abstained: dict[Reason, int]
    units: int | None = None  # the independent patients or pictures among them
    number: int | None = None  # it is the folder's nth calibration. The first release did not count.
    findings: dict[str, Counts] = Field(
        {}, exclude_if=lambda counts: not counts
    )  # the totals above are of whole images

    @property
    def seal(self) -> str:
        """A hash of the claim and its evidence. It is part of the model's version."""
        return digest(self.model_dump(mode="json", exclude={"version"}, exclude_defaults=True))

    def covers(self, frame: int | None) -> bool:
        """Another frame of a file is another kind of image. The first release did not note its frame."""
        return self.number is None or (frame or 0) == self.guarantee.frame

    def counts_support_it(self) -> bool:
        """The check for a certificate of the first release, which has no seal and kept only its totals."""
        guarantee = self.guarantee
        rates = [guarantee.max_error, guarantee.confidence, *guarantee.max_miss.values()]
        is_from_later = guarantee.max_false or guarantee.mix or guarantee.prevalence or guarantee.case_call
        if is_from_later or guarantee.findings or guarantee.min_dice or not all(0 < rate < 1 for rate in rates):
            return False
        # Of a class's misses it kept no count. At best there were none, among all the images.
        tails = [_binomial_tail(0, self.cases, rate) for rate in guarantee.max_miss.values()]
        tails.append(_binomial_tail(self.errors, self.answered, guarantee.max_error))
        return max(tails) <= (1 - guarantee.confidence) * (1 + 1e-6)


class Attempt(Value):
    """One look at a set of certifying images."""

    settings: str  # a hash of the model and of all that was asked for
    images: tuple[int, ...]  # the lowest hashes of the images, by which a later set is seen to overlap


class Provenance(Value):
    """How a calibration came about, with a certificate or without."""

    number: int
    date: str
    data: str
    unreadable: int = 0
    caveats: tuple[str, ...] = ()
    attempts: tuple[Attempt, ...] = ()  # this one, and those before it on the same images
    # Those that have a part in it, if they are named.
    sources: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    min_dice: float | None = unless_none()


def _binomial_tail(failures: int, trials: int, rate: float) -> float:
    """The chance of at most so many failures."""
    from scipy.special import bdtr  # not at the top: only a folder of the first release needs it

    return float(bdtr(failures, trials, rate)) if 0 <= failures < trials else 1
