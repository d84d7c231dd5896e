"""A whole case at once, with no server and no database, as `predict --by-case` and `evaluate` have it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from demur.arrays import Array
from demur.errors import ImageError, InferenceError
from demur.images.reading import read_file
from demur.predictor import Predictor
from demur.schema import Guarantee
from demur.schema.cases import Call, CaseReason, Share
from demur.triage.assessment import Assessment
from demur.triage.cases import Look, doubts_of_counts, progress, reasons_of
from demur.triage.shares import error_allowance, shares_of
from demur.watch.odd_case import odd_sign
from demur.watch.signs import colour_signs, signs_of


@dataclass(frozen=True, eq=False)
class SeenImage:
    """What the model alone makes of one image of a case."""

    label: int
    answered: bool
    unfamiliar: bool
    suspicion: float  # with no rule for cases, its uncertainty
    signs: Array


@dataclass(frozen=True)
class FolderResult:
    images: int
    unreadable: dict[Path, str]  # with the cause
    call: Call | None
    reasons: list[CaseReason]
    look_at: list[Path]  # in this order
    guarantee: Guarantee | None
    shares: dict[str, Share]


def seen_images(predictor: Predictor, found: Assessment, signs: Array) -> list[SeenImage]:
    suspicions = predictor.suspicions(found) if predictor.case_rule else found.scores[predictor.info.score]
    columns = (
        found.likeliest.tolist(),
        found.answered.tolist(),
        found.unfamiliar.tolist(),
        suspicions.tolist(),
        signs,
    )
    return [SeenImage(*row) for row in zip(*columns, strict=True)]


def doubts_about(
    images: Sequence[SeenImage], predictor: Predictor, guarantee: Guarantee | None, unreadable: int = 0
) -> list[CaseReason]:
    """Why the certificate does not cover a case. Its images come in the order in which they would be sent."""
    if guarantee is None:
        return ["uncertified"]
    doubts: list[CaseReason] = []
    if predictor.reference and odd_sign(predictor.reference, [(image.signs, image.label) for image in images]):
        doubts.append("drifted")
    if guarantee.certified_cases:
        unfamiliar = sum(image.unfamiliar for image in images)
        doubts += doubts_of_counts(guarantee.certified_cases, len(images), unreadable=unreadable, unfamiliar=unfamiliar)
    return doubts


def decide_files(predictor: Predictor, files: Sequence[Path], frame: int | None = None) -> FolderResult:
    """As far as a case gets before a person has looked."""
    seen, unreadable = _see_files(predictor, files, frame)
    model, rule = predictor.info_for(frame), predictor.case_rule
    doubts = doubts_about(list(seen.values()), predictor, model.guarantee, len(unreadable))
    guarantee = None if doubts else model.guarantee

    ranked = sorted(seen, key=lambda file: -seen[file].suspicion)
    if rule is None:
        call, look_at = None, [file for file in ranked if "drifted" in doubts or not seen[file].answered]
    else:
        looks: list[Look] = ["unseen"] * len(ranked)
        so_far = progress(rule, [seen[file].suspicion for file in ranked], looks, doubts)
        call, look_at = so_far.call, [ranked[place] for place in so_far.to_look_at]

    counts = Counter(model.labels[image.label] for image in seen.values() if image.answered)
    unknown = len(seen) + len(unreadable) - counts.total()
    wrong = counts.total() * error_allowance(guarantee, was_certified=model.guarantee is not None)
    return FolderResult(
        images=len(seen),
        unreadable=unreadable,
        call=call,
        reasons=reasons_of("waiting" if look_at else "done", rule, doubts),
        look_at=look_at,
        guarantee=guarantee,
        shares=shares_of(counts, model.labels, unknown=unknown, wrong=wrong),
    )


def _see_files(
    predictor: Predictor, files: Sequence[Path], frame: int | None
) -> tuple[dict[Path, SeenImage], dict[Path, str]]:
    """Those that can be read, without their copies, and all that cannot."""
    seen, unreadable, hashes = {}, {}, set()
    for file in files:
        try:
            content = read_file(file)
            if (sha256 := hashlib.sha256(content).digest()) not in hashes:
                seen[file] = _see(predictor, content, frame)
                hashes.add(sha256)
        except (ImageError, InferenceError) as error:
            unreadable[file] = str(error)
    return seen, unreadable


def _see(predictor: Predictor, content: bytes, frame: int | None) -> SeenImage:
    pixels = [predictor.read(content, frame)]
    found = predictor.assess(pixels, draws=False)
    if not found.sound.all():
        raise InferenceError("The network returned NaN or no probabilities for this image.")
    [image] = seen_images(predictor, found, signs_of(colour_signs(pixels), found, predictor.info.score))
    return image
