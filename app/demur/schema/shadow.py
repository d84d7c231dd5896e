"""What `GET /models/{name}/shadow` says: how a second model does on the same live images."""

from datetime import datetime
from typing import Annotated

from demur.schema import MAY_GROW, Guarantee, Message, ModelId, WatchStatus


class Estimate(Message):
    """With its 95% interval, by case. It holds if checked once, while the audit's bounds hold at all times."""

    value: float | None
    low: float
    high: float


class Contender(Message):
    """One of the two, by its own policy: as if no drift or suspension had held its answers back."""

    model: ModelId
    guarantee: Guarantee | None
    status: Annotated[WatchStatus, MAY_GROW]
    """Its status, or that which it would have once it is live."""
    answered: int
    """Of all the images that both saw. The rest is from the audit."""
    judged: int
    """Its answers that have a verdict."""
    errors: int
    exceeds_its_promise: bool
    """All of the interval of its `error` lies above the rate that it promises."""
    share_answered: Estimate
    error: Estimate
    forced_error: Estimate
    """If it answered everything."""


class ShadowReport(Message):
    time: datetime
    since: datetime | None
    live: Contender
    shadow: Contender
    images: int
    """That both saw, on all replicas, and whichever of them was live."""
    skipped: int
    """Since the shadow could not keep up, whatever they showed."""
    failed: int
    """Those among `images` that the shadow could not read or answer. They count as its abstentions."""
    agreed: int
    """On the likeliest label."""
    drawn: int
    """The distinct images of the audit among them."""
    verdicts: int
    """Those of them whose blind readings have settled on a label."""
    unsettled: int
    """Those that are read, but in dispute, not blindly, or as "cannot tell". Every interval allows for them."""
    error_difference: Estimate
    """The shadow's rate less the live model's, as are the next two."""
    share_answered_difference: Estimate
    forced_error_difference: Estimate
    labels_unknown_to_readers: list[str]
    """The shadow's, that the live model lacks. Readers cannot give them, so they never count as right."""
    labels_it_lacks: list[str]
    """The live model's, that the shadow can never give."""
    was_live: bool
    """The shadow was live until a promotion, so promoting it goes back."""
    obstacle: str | None
    """Why it cannot be promoted."""
    fault: str | None
    """Why it is not running on the replica that answered."""
