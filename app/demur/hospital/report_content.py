"""What a DICOM report says. One that is verified holds what people said or settled, and never the model's answer."""

import re
from collections.abc import Iterable, Iterator, Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import UID

from demur.review.parcels import Parcel, ReportedImage
from demur.schema import Finding, Guarantee, Prediction
from demur.schema.review import CaseReport
from demur.tasks import Task
from demur.tasks.findings import ABSENT, PRESENT
from demur.tasks.mask import ACCEPT
from demur.watch.readers import SignedVerdict
from demur.wording import assumed, counted, listed, promised_of_cases, stated

Items = Iterator[sr.ContentItem]

NEEDS_REVIEW, ANSWERED, REVIEWED = "needs review", "answered by the model", "read by a person"
WITHDRAWN = "Its verdict was taken back."

OWN_SCHEME = "99DEMUR"
REPORT = Code("18748-4", "LN", "Diagnostic imaging report")
FINDINGS, FINDING = Code("121070", "DCM", "Findings"), Code("121071", "DCM", "Finding")
CONCLUSIONS, CONCLUSION = Code("121076", "DCM", "Conclusions"), Code("121077", "DCM", "Conclusion")
MODEL, VERSION = Code("111001", "DCM", "Algorithm Name"), Code("111003", "DCM", "Algorithm Version")
SOURCE_IMAGE, SEGMENT = Code("121324", "DCM", "Source image"), Code("121191", "DCM", "Referenced Segment")
PROBABILITY, AREA = Code("122157", "DCM", "Probability"), Code("42798000", "SCT", "Area")
STATUS, REASON = Code("STATUS", OWN_SCHEME, "Status"), Code("REASON", OWN_SCHEME, "Reason")
GUARANTEE, DECISION = Code("GUARANTEE", OWN_SCHEME, "Guarantee"), Code("DECISION", OWN_SCHEME, "Decision id")
READER, OUTLINE = Code("READER", OWN_SCHEME, "Reader"), Code("OUTLINE", OWN_SCHEME, "Outline")
GROUP, PRESENCE = Code("GROUP", OWN_SCHEME, "Finding group"), Code("PRESENCE", OWN_SCHEME, "Presence")
VARIANCE, DICE = Code("VARIANCE", OWN_SCHEME, "Variance"), Code("DICE", OWN_SCHEME, "Expected Dice")
BASIS = Code("BASIS", OWN_SCHEME, "Basis")
NO_UNITS, MM2 = Code("1", "UCUM", "no units"), Code("mm2", "UCUM", "square millimeter")
PIXELS = Code("{pixels}", "UCUM", "pixels")


def content_of(parcel: Parcel, segmentations: Sequence[Dataset | None]) -> sr.ContainerContentItem:
    """`segmentations` has that of each image, if the report is to point to it."""
    report = sr.ContainerContentItem(REPORT, is_content_continuous=False)
    items = [_text(MODEL, parcel.images[0].model)]
    versions = {image.prediction.model.version for image in parcel.images if image.prediction}
    items += [_text(VERSION, version) for version in sorted(versions)]
    if (case := parcel.detail.case) and case.call_label is not None:
        items.append(_container(CONCLUSIONS, _of_the_call(case)))
    if case and parcel.kind != "study":
        items += map(_source_image, parcel.images)
    else:
        for image, segmentation in zip(parcel.images, segmentations, strict=True):
            items.append(_container(FINDINGS, _of_an_image(parcel, image, segmentation)))
    report.ContentSequence = sr.ContentSequence(items)
    return report


def verifiers_of(parcel: Parcel) -> list[str]:
    """With none, the report is not verified."""
    if parcel.kind == "verdict.given" and (verdict := parcel.images[0].verdict):
        return verdict.readers
    if parcel.kind == "case.done" and (case := parcel.detail.case) and _has_a_call(case):
        return case.readers
    return []


def has_a_segmentation(parcel: Parcel, image: ReportedImage) -> bool:
    """One that the report stands by."""
    is_about_its_images = parcel.kind in ("decision.made", "verdict.given", "study")
    if not is_about_its_images or image.prediction is None or image.prediction.mask is None:
        return False
    return image.verdict.value == ACCEPT if image.verdict else not image.prediction.abstain


def _has_a_call(case: CaseReport) -> bool:
    return case.call is not None and "several_patients" not in case.reasons


def _of_the_call(case: CaseReport) -> Items:
    if not _has_a_call(case):
        yield from _needs_review(_in_words(case.reasons))
        return
    yield _text(STATUS, REVIEWED if case.readers else ANSWERED)
    yield _text(CONCLUSION, f"{case.call} for {case.call_label}")
    yield from (_text(READER, reader) for reader in case.readers)
    basis = f"The model ranked {counted(case.images, 'image')} by suspicion, and people read {case.looks:,} of them."
    uncovered = f" It does not cover {counted(case.unreadable, 'unreadable file')}." if case.unreadable else ""
    yield _text(BASIS, basis + uncovered)
    if case.guarantee and not case.abstain:
        yield _guarantee(case.guarantee, promised_of_cases(case.guarantee), ", if the reader is right")
    else:
        yield _text(GUARANTEE, f"None: {_in_words(case.reasons)}.")


def _of_an_image(parcel: Parcel, image: ReportedImage, segmentation: Dataset | None) -> Items:
    yield _source_image(image)
    prediction, task = image.prediction, image.task
    if prediction is None or task is None:
        yield from _needs_review(f"The image could not be read or decided. {image.reason}")
        return
    if image.verdict:
        yield from _of_a_verdict(image.verdict, task)
    elif parcel.kind == "verdict.withdrawn":
        yield from _needs_review(WITHDRAWN)
    else:
        yield from _of_a_prediction(prediction, task)
    if segmentation is not None:
        yield from _of_an_outline(prediction, segmentation)
    yield _text(DECISION, str(prediction.decision_id))


def _of_a_verdict(verdict: SignedVerdict, task: Task) -> Items:
    answers = task.split(verdict.value)
    yield _text(STATUS, NEEDS_REVIEW if verdict.value is None else REVIEWED)
    yield from (_text(READER, reader) for reader in verdict.readers)
    if verdict.value is None:
        yield _text(REASON, "The reader cannot tell.")
    elif task.findings:
        for label, answer in zip(task.findings, answers, strict=True):
            yield _container(GROUP, [_text(FINDING, label), _text(PRESENCE, answer or "cannot tell")])
    elif task.judges_the_answer:
        yield _text(OUTLINE, "accepted" if verdict.value == ACCEPT else "rejected")
    else:
        yield _text(FINDING, verdict.value)


def _of_a_prediction(prediction: Prediction, task: Task) -> Items:
    """Where the model abstains it shows no leaning, since a reader would take that for a finding."""
    answered = [finding for finding in prediction.findings if not finding.abstain]
    if prediction.abstain:
        held_back = [finding.label for finding in prediction.findings if finding.abstain]
        which = f", on {listed(held_back, len(held_back))}" if answered else ""
        yield from _needs_review(f"{_in_words(prediction.reasons)}{which}")
        if not answered:
            return
    else:
        yield _text(STATUS, ANSWERED)
    yield from (_container(GROUP, _of_a_finding(finding)) for finding in answered)
    if prediction.label is not None:
        yield _text(FINDING, prediction.label)
        yield from _moments(prediction)
    if prediction.mask:
        yield _number(DICE, prediction.mask.expected_dice)
        if prediction.uncertainty.score == "variance":
            yield _number(VARIANCE, prediction.uncertainty.value)

    if guarantee := prediction.guarantee:
        of_cases = promised_of_cases(guarantee)
        yield _guarantee(
            guarantee, [each for each in task.promised(guarantee) if each not in of_cases], assumed(guarantee)
        )
    elif prediction.watch and prediction.watch.status != "ok":
        yield _text(GUARANTEE, f"None: it is withdrawn, as {prediction.watch.status}.")
    else:
        yield _text(GUARANTEE, "None: this answer is not certified.")


def _of_a_finding(finding: Finding) -> Items:
    yield _text(FINDING, finding.label)
    yield _text(PRESENCE, PRESENT if finding.present else ABSENT)
    yield from _moments(finding)


def _moments(answer: Prediction | Finding) -> Items:
    assert answer.probability is not None and answer.variance is not None
    yield _number(PROBABILITY, answer.probability)
    yield _number(VARIANCE, answer.variance)


def _of_an_outline(prediction: Prediction, segmentation: Dataset) -> Items:
    assert prediction.mask
    ids = segmentation.SOPClassUID, segmentation.SOPInstanceUID
    for number, (label, area) in enumerate(prediction.mask.areas.items(), start=1):
        size = _number(AREA, area.pixels, PIXELS) if area.mm2 is None else _number(AREA, area.mm2, MM2)
        segment = sr.ImageContentItem(SEGMENT, *ids, referenced_segment_numbers=number, relationship_type="CONTAINS")
        presence = _text(PRESENCE, PRESENT if area.pixels else ABSENT)
        yield _container(GROUP, [_text(FINDING, label), presence, size, segment])


def _source_image(image: ReportedImage) -> sr.ContentItem:
    """DCMTK, and the viewers that are built on it, refuse a report that calls a vendor's own class an image."""
    sop_class, instance = UID(image.header["SOPClassUID"]), image.header["SOPInstanceUID"]
    kind = sr.ImageContentItem if "Image Storage" in sop_class.name else sr.CompositeContentItem
    return kind(SOURCE_IMAGE, sop_class, instance, relationship_type="CONTAINS")


def _needs_review(reason: str) -> Items:
    yield _text(STATUS, NEEDS_REVIEW)
    yield _text(REASON, reason)


def _guarantee(guarantee: Guarantee, promises: list[str], condition: str) -> sr.ContentItem:
    return _text(GUARANTEE, f"With {stated(guarantee.confidence)} confidence, {'; '.join(promises)}{condition}.")


def _in_words(reasons: Sequence[str]) -> str:
    return ", ".join(reason.replace("_", " ") for reason in reasons)


def _container(name: Code, items: Iterable[sr.ContentItem]) -> sr.ContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = sr.ContentSequence(list(items))
    return container


def _text(name: Code, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, re.sub(r"[\x00-\x1f\x7f]", " ", text), "CONTAINS")


def _number(name: Code, value: float, unit: Code = NO_UNITS) -> sr.ContentItem:
    return sr.NumContentItem(name, value, unit, relationship_type="CONTAINS")
