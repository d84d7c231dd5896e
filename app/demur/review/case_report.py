"""A case as its routes send it: its call, its counts and shares, its history and its images."""

import json
from collections import Counter
from typing import Literal, get_args

from sqlalchemy import Connection, select

from demur.review import cases, closings
from demur.review.calls import deciding_images, with_present_doubts
from demur.review.cases import Contents
from demur.review.closings import Entry
from demur.review.tables import AnyRow, models
from demur.schema import ODD_CASE, Prediction, Watch
from demur.schema.cases import CaseChange, CaseImage, CaseReason, UnreadableImage
from demur.schema.review import CaseReport
from demur.triage.shares import error_allowance, shares_of

ImageState = Literal["answered", "reviewed", "cannot_tell", "waiting", "expired"]


def report(
    connection: Connection, case: str, model: str | None, *, blind: bool = False, images_listed: int = 0
) -> CaseReport:
    """`blind` is for a reviewer, who must not learn the model's label for an image that waits, or still may."""
    entry = cases.find(connection, case, model)
    contents = Contents.of(connection, entry)
    if entry.state == "open":
        entry = with_present_doubts(connection, entry.with_detail(doubts=contents.doubts_as_sent(entry)), contents)
    guarantee = None
    if contents.images and not entry.detail.doubts:  # then all its images carry the same
        guarantee = Prediction.model_validate_json(contents.images[0].prediction).guarantee

    by_state: dict[ImageState, list[AnyRow]] = {state: [] for state in get_args(ImageState)}
    for image in contents.images:
        by_state[_state(image, blind)].append(image)
    hides_answers = blind and entry.rule is not None and entry.state != "done"
    answers = [] if hides_answers else by_state["answered"]
    counts = Counter([image.label for image in answers] + [image.verdict for image in by_state["reviewed"]])
    unknown = len(contents.images) + len(contents.unreadable) - counts.total()
    wrong = len(answers) * error_allowance(guarantee, was_certified=any(image.certified for image in answers))
    deciding = deciding_images(entry, contents)
    pending = {image.number for image in contents.awaited(entry).values()} if entry.state == "waiting" else set()

    return CaseReport(
        case=case,
        model=entry.model,
        images=len(contents.images),
        counts=dict(counts.most_common()),
        **{state: len(images) for state, images in by_state.items()},
        state=entry.state,
        closed=entry.state != "open",
        call=entry.call,
        call_label=entry.rule and entry.rule.label,
        abstain=bool(entry.reasons),
        reasons=entry.reasons,
        guarantee=guarantee,
        versions=contents.versions,
        sources=sorted({row.source for row in contents.decisions + contents.unreadable}),
        watch=_watch(contents, entry.detail.doubts),
        shares=shares_of(counts, _labels(connection, entry, contents), unknown=unknown, wrong=wrong),
        looks=len(deciding),
        looks_waiting=len(pending),
        readers=_readers(entry, deciding),
        unreadable=len(contents.unreadable),
        unreadable_images=[UnreadableImage.model_validate(row, from_attributes=True) for row in contents.unreadable],
        history=[_as_change(each) for each in closings.history(connection, entry.case, entry.model)],
        image_list=_image_list(contents, pending, blind)[:images_listed] if images_listed else None,
    )


def _state(image: AnyRow, blind: bool) -> ImageState:
    """To a reviewer an audited answer counts as waiting, or its count would give the model's opinion away."""
    if image.reviewed:
        return "cannot_tell" if image.verdict is None else "reviewed"
    if not image.abstained and not (blind and image.waiting):
        return "answered"
    return "waiting" if image.waiting else "expired"


def _labels(connection: Connection, entry: Entry, contents: Contents) -> list[str]:
    query = select(models.c.labels).where(models.c.name == entry.model, models.c.version.in_(contents.versions))
    return list(dict.fromkeys(label for labels in connection.scalars(query) for label in json.loads(labels)))


def _watch(contents: Contents, doubts: list[CaseReason]) -> Watch | None:
    if "suspended" in doubts:
        return Watch(status="suspended")
    if odd_sign := next((each.odd_sign for each in contents.sent if each.odd_sign), None):
        return Watch(status="drifted", cause=ODD_CASE, sign=odd_sign)
    if "drifted" in doubts:
        return Watch(status="drifted")
    return Watch(status="ok") if any(each.status for each in contents.sent) else None


def _readers(entry: Entry, deciding: list[AnyRow]) -> list[str]:
    if entry.call == "positive" and entry.rule:
        deciding = [image for image in deciding if image.verdict == entry.rule.label]
    return sorted({image.reader for image in deciding})


def _as_change(entry: Entry) -> CaseChange:
    return CaseChange(time=entry.time, change=entry.detail.change, by=entry.by, state=entry.state, call=entry.call)


def _image_list(contents: Contents, pending: set[int], blind: bool) -> list[CaseImage]:
    ordered = contents.images
    if blind:  # its place in the order would give away an image that waits for a blind reading
        hidden = {image.number: image for image in ordered if image.waiting and image.rank is None}
        ordered = [image for image in ordered if image.number not in hidden] + [hidden[key] for key in sorted(hidden)]
    return [
        CaseImage(
            decision_id=image.id,
            label=image.label if image.reviewed or not blind else None,
            suspicion=None if blind else image.suspicion,
            waiting=image.waiting,
            look=image.number in pending,
            has_image=image.stored,
            reviewer=image.reader,
            verdict=image.verdict,
        )
        for image in ordered
    ]
