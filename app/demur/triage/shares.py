"""Each label's share of a case, with an interval for its share in the specimen that the images were drawn from."""

from collections.abc import Mapping, Sequence

from scipy.special import betaincinv

from demur.schema import Guarantee
from demur.schema.cases import Share

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2


def error_allowance(guarantee: Guarantee | None, *, was_certified: bool) -> float:
    """The share of a case's answers that may be wrong. A model that never had a guarantee is taken at its word."""
    if guarantee:
        return guarantee.max_error
    return 1 if was_certified else 0


def shares_of(
    counts: Mapping[str, int], labels: Sequence[str], *, unknown: int, wrong: float, counted: int | None = None
) -> dict[str, Share]:
    """Clopper and Pearson's exact interval, made wide enough for what is not known.

    The `unknown` images have no label yet, so all or none of them may be of this one. And `wrong` of the `counted`
    ones may be the model's mistakes. By default each of those has one label.
    """
    counted = sum(counts.values()) if counted is None else counted
    images = counted + unknown
    margin = wrong / images if images else 0

    def share_of(count: int) -> Share:
        most = count + unknown
        low = betaincinv(count, images - count + 1, TAIL) if count else 0
        high = betaincinv(most + 1, images - most, 1 - TAIL) if most < images else 1
        return Share(share=count / counted if counted else 0, low=max(0, low - margin), high=min(1, high + margin))

    return {label: share_of(counts.get(label, 0)) for label in labels}
