"""What a certificate on the same images takes over from several earlier versions."""

import numpy as np
import pytest

from demur.schema import ModelId
from demur.serving.oversight import event_for
from demur.watch.lineage import Basis, Lineage, inherited
from demur.watch.standing import Standing

IMAGES = np.arange(8, dtype=np.int32)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([("2", "suspended", None), ("1", "drifted", "y")], {None, "y"}),
        ([("1", "drifted", "x"), ("2", "drifted", "x"), ("2", "reset", "x"), ("1", "drifted", "y")], {"y"}),
        ([("1", "suspended", None), ("2", "suspended", None), ("2", "resumed", None), ("1", "drifted", "y")], {"y"}),
    ],
)
def test_a_late_alarm_in_an_old_version_neither_lifts_nor_restores_anything_else(history, expected):
    events = [event_for(ModelId(name="m", version=version), kind, source=source) for version, kind, source in history]
    served = {("m", version): Lineage("weights", IMAGES) for version in "12"}
    found = inherited(ModelId(name="m", version="3"), Basis("weights", IMAGES, ()), served, Standing(events))
    assert {event.source for event in found} == expected
