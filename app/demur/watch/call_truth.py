"""Whether a case was truly positive, once people have read all of it."""

from collections.abc import Sequence

from demur.watch.audit import NEGATIVE, POSITIVE
from demur.watch.readers import Panel, Reading


def truth_of_a_case(images: Sequence[tuple[str, Panel]], label: str, *, was_called: bool) -> str | None:
    """From the model's label and the readings of each image. None until they tell.

    Among hundreds of images, two readers will slip on the same one. So one image alone overturns a negative call
    only if all its blind readers say so.
    """
    settled = [(panel, _settled(panel, its_label, label)) for its_label, panel in images]
    positive = [panel for panel, reading in settled if reading and reading.value == label]
    is_undisputed = any({reading.value for reading in panel.blind} == {label} for panel in positive)
    if len(positive) >= (1 if was_called or is_undisputed else 2):
        return POSITIVE
    is_read_in_full = all(reading and reading.value is not None for _, reading in settled)
    return NEGATIVE if is_read_in_full else None


def _settled(panel: Panel, its_label: str, label: str) -> Reading | None:
    """A look counts here, though it was not blind: it is part of the call."""
    reading = panel.evidence_on(its_label) if panel.blind else panel.verdict
    awaits_confirmation = reading is not None and reading.value == label and panel.awaits_a_reader
    return None if awaits_confirmation else reading
