"""What a user asks `calibrate` for, and whether it makes sense for this model and these images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from demur.errors import CertificationError
from demur.runtime.options import SamplerOptions
from demur.schema import Guarantee, Score

DEFAULT_FALSE_ALARMS = 0.01
MIN_CONFIDENCE = 0.8


@dataclass(frozen=True, kw_only=True)
class Request:
    guarantee: Guarantee
    certify: bool = True  # otherwise the threshold only looks good on these images
    score: Score | None = None
    false_alarms: float = DEFAULT_FALSE_ALARMS
    allow_variation: bool = False
    data: str = ""  # its name, for the history
    trust_code: bool = False
    options: SamplerOptions = field(default_factory=SamplerOptions)


def check_guarantee(guarantee: Guarantee, labels: Sequence[str]) -> None:
    by_flag: dict[str, Collection[str]] = {
        "--max-miss": guarantee.max_miss,
        "--max-false": guarantee.max_false,
        "--prevalence": guarantee.prevalence,
        "--case-call": [] if guarantee.case_call is None else [guarantee.case_call],
    }
    for flag, values in by_flag.items():
        if unknown := [label for label in values if label not in labels]:
            raise CertificationError(f"{flag} names {unknown}, but the model's labels are {list(labels[:20])}.")
    rates = [guarantee.max_error, guarantee.confidence, *guarantee.max_miss.values(), *guarantee.max_false.values()]
    rates += [rate for rate in (guarantee.max_missed_cases, guarantee.max_false_cases) if rate is not None]
    shares = guarantee.prevalence.values()
    if not all(0 < rate < 1 for rate in rates) or not all(0 <= share <= 1 for share in shares):
        raise CertificationError("Rates, shares and the confidence lie between 0 and 1. For 1%, give 0.01.")
    if guarantee.confidence < MIN_CONFIDENCE:
        raise CertificationError(
            "--confidence is how sure the certificate must be, such as 0.95. "
            f"Below {MIN_CONFIDENCE} it is no guarantee."
        )


def check_case_call(request: Request) -> None:
    guarantee = request.guarantee
    if guarantee.case_call is None:
        if guarantee.max_missed_cases is not None or guarantee.max_false_cases is not None:
            raise CertificationError("A rate for cases needs --case-call: the label that makes a case positive.")
    elif not request.certify:
        raise CertificationError(
            "A case is only ever called with a certificate, so --case-call rules out --no-guarantee."
        )
    elif guarantee.max_missed_cases is None:
        raise CertificationError("--case-call needs --max-missed-cases, such as 0.05.")
