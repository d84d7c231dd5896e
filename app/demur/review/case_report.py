"""A case as its routes send it: its call, its counts and shares, its history and its images."""

from collections import Counter
from typing import Literal, get_args

from sqlalchemy import Connection, select

from demur.review import cases, closings
from demur.review.calls import deciding_images, with_present_doubts
from demur.review.cases import Contents
from demur.review.closings import Entry
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.tables import AnyRow, images, models, readings
from demur.schema import ODD_CASE, Prediction, Watch
from demur.schema.cases import CaseChange, CaseImage, CaseReason, Share, UnreadableImage
from demur.schema.review import CaseReport
from demur.tasks import Task
from demur.triage.shares import error_allowance, shares_of

ImageState = Literal["answered", "reviewed", "cannot_tell", "waiting", "expired"]


def report(
    connection: Connection, case: str, model: str | None, *, reviewer: str | None = None, images_listed: int = 0
) -> CaseReport:
    return report_on(connection, cases.find(connection, case, model), case, reviewer, images_listed)


def report_on(
    connection: Connection, entry: Entry, case: str, reviewer: str | None = None, images_listed: int = 0
) -> CaseReport:
    """A `reviewer` must not learn the model's label for an image that waits, or still may, nor a colleague's."""
    contents = Contents.of(connection, entry)
    if entry.state == "open":
        entry = with_present_doubts(connection, entry.with_detail(doubts=contents.doubts_as_sent(entry)), contents)
    guarantee = None
    if contents.images and not entry.detail.doubts:  # then all its images carry the same
        guarantee = Prediction.model_validate_json(contents.images[0].prediction).guarantee

    blind, to_read = reviewer is not None, _still_to_read(connection, entry, contents, reviewer)
    tasks = _tasks(connection, entry, contents)
    by_state: dict[ImageState, list[AnyRow]] = {state: [] for state in get_args(ImageState)}
    for image in contents.images:
        by_state["waiting" if image.number in to_read else _state(image, tasks[image.version])].append(image)
    hides_answers = blind and entry.rule is not None and entry.state != "done"
    answers = [] if hides_answers else by_state["answered"]
    read = [image for image in by_state["reviewed"] + by_state["cannot_tell"] if image.verdict is not None]
    texts = [(image, image.label) for image in answers] + [(image, image.verdict) for image in read]
    counts = Counter(label for image, text in texts for label in tasks[image.version].chosen(text))
    left_open = Counter(label for image, text in texts for label in tasks[image.version].left_open(text))
    wrong = len(answers) * error_allowance(guarantee, was_certified=any(image.certified for image in answers))
    choices = list(dict.fromkeys(label for task in tasks.values() for label in task.choices))
    shares: dict[str, Share] = {}
    for label in choices:
        counted = len(texts) - left_open[label]
        unknown = len(contents.images) + len(contents.unreadable) - counted
        shares |= shares_of(counts, [label], counted=counted, unknown=unknown, wrong=wrong)
    deciding = deciding_images(entry, contents)
    pending = {image.number for image in contents.awaited(entry).values()} if entry.state == "waiting" else set()

    return CaseReport(
        case=case,
        model=entry.model,
        task=next((task.name for task in tasks.values()), "class"),
        images=len(contents.images),
        counts=dict(counts.most_common()),
        **{state: len(members) for state, members in by_state.items()},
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
        shares=shares,
        looks=len(deciding),
        looks_waiting=len(pending),
        disputed=sum(image.number not in to_read for image in contents.disputed(entry)),
        readers=_readers(entry, deciding),
        unreadable=len(contents.unreadable),
        unreadable_images=[UnreadableImage.model_validate(row, from_attributes=True) for row in contents.unreadable],
        history=[_as_change(each) for each in closings.history(connection, entry.case, entry.model)],
        image_list=_image_list(contents, tasks, pending, to_read, blind)[:images_listed] if images_listed else None,
    )


def _still_to_read(connection: Connection, entry: Entry, contents: Contents, reviewer: str | None) -> set[int]:
    """By decision. To the reviewer these count as waiting, or their counts would give an opinion away."""
    if reviewer is None:
        return set()
    waiting = [image for image in contents.images if image.waiting]
    theirs = select(readings.c.image).join(images).where(images.c.case == entry.case, readings.c.reader == reviewer)
    read_by_them = set(connection.scalars(theirs)) if waiting else set()
    return {image.number for image in waiting if not (image.reviewed and image.image in read_by_them)}


def _state(image: AnyRow, task: Task) -> ImageState:
    if image.reviewed:
        return "cannot_tell" if None in task.split(image.verdict) else "reviewed"
    if not image.abstained:
        return "answered"
    return "waiting" if image.waiting else "expired"


def _tasks(connection: Connection, entry: Entry, contents: Contents) -> dict[str, Task]:
    """By version."""
    query = select(models.c.version, *OF_ITS_TASK).where(
        models.c.name == entry.model, models.c.version.in_(contents.versions)
    )
    return {row.version: task_of(row) for row in connection.execute(query)}


def _watch(contents: Contents, doubts: list[CaseReason]) -> Watch | None:
    if "suspended" in doubts:
        return Watch(status="suspended")
    if odd_sign := next((each.odd_sign for each in contents.sent if each.odd_sign), None):
        return Watch(status="drifted", cause=ODD_CASE, sign=odd_sign)
    if "drifted" in doubts:
        return Watch(status="drifted", cause=next((each.cause for each in contents.sent if each.cause), None))
    return Watch(status="ok") if any(each.status for each in contents.sent) else None


def _readers(entry: Entry, deciding: list[AnyRow]) -> list[str]:
    if entry.call == "positive" and entry.rule:
        deciding = [image for image in deciding if image.verdict == entry.rule.label]
    return sorted({image.reader for image in deciding})


def _as_change(entry: Entry) -> CaseChange:
    return CaseChange(time=entry.time, change=entry.detail.change, by=entry.by, state=entry.state, call=entry.call)


def _image_list(
    contents: Contents, tasks: dict[str, Task], pending: set[int], to_read: set[int], blind: bool
) -> list[CaseImage]:
    def as_sent(image: AnyRow) -> CaseImage:
        shows_its_verdict = image.reviewed and image.number not in to_read
        in_words = tasks[image.version].in_words
        return CaseImage(
            decision_id=image.id,
            label=in_words(image.label) if shows_its_verdict or not blind else None,
            suspicion=None if blind else image.suspicion,
            waiting=image.waiting,
            look=image.number in pending,
            has_image=image.stored,
            reviewer=image.reader if shows_its_verdict else None,
            verdict=in_words(image.verdict) if shows_its_verdict and image.verdict is not None else None,
        )

    # Its place in the order would give away an image that waits for a blind reading.
    hidden = {image.number: image for image in contents.images if image.number in to_read and image.rank is None}
    ordered = [image for image in contents.images if image.number not in hidden]
    return [as_sent(image) for image in ordered + [hidden[number] for number in sorted(hidden)]]
