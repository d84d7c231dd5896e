"""The core, as a door other than HTTP would use it."""

import asyncio
import io
import json
import logging
import subprocess
import sys
from contextlib import closing

import pytest

from demur.decision import Upload
from demur.errors import ImageError, NotFoundError, OverloadError
from demur.serving.core import Core
from demur.serving.settings import Settings
from support import encode, noise

SMALL, ORDINARY = encode(noise(16, 16, 3)), encode(noise(16, 16, 3, seed=1), "TIFF")


def lines_in(log):
    return [json.loads(line) for line in log.getvalue().splitlines()]


def test_a_decision_is_the_models_own_answer_and_is_on_record(digits, tiny):
    log = io.StringIO()
    uploads = [Upload(SMALL), Upload(ORDINARY, model="tiny", source="north", case="Nonymous", top_k=1, draws=True)]
    with closing(Core(Settings(), [digits, tiny], decision_log=log)) as core:
        first, second = asyncio.run(core.submit_all(uploads))

    assert first.prediction.probability == digits.predict(SMALL).probability
    assert second.prediction.draws == tiny.predict(ORDINARY, top_k=1, draws=True).draws
    assert [(line["decision_id"], line["source"]) for line in lines_in(log)] == [
        (first.id, "default"),
        (second.id, "north"),
    ]
    assert "Nonymous" not in log.getvalue() + repr(second)


@pytest.mark.parametrize(
    ("others", "error"),
    [
        ([Upload(b"text")], ImageError),
        ([Upload(SMALL, model="absent")], NotFoundError),
        ([Upload(SMALL)] * 3, OverloadError),
    ],
)
def test_all_are_decided_or_none(tiny, others, error):
    async def fail_then_succeed(core):
        with pytest.raises(error):
            await core.submit_all([Upload(SMALL), *others])
        assert (core.admission.images, core.admission.size) == (0, 0)
        return await core.submit(Upload(SMALL))

    log = io.StringIO()
    with closing(Core(Settings(max_queue=3), [tiny], decision_log=log)) as core:
        decision = asyncio.run(fail_then_succeed(core))
    assert [line["decision_id"] for line in lines_in(log)] == [decision.id]


def test_no_setting_of_the_log_drops_a_decisions_line(tiny, monkeypatch):
    """In an application that gives no stream, and so reads the logger."""
    log, logger = io.StringIO(), logging.getLogger("demur.audit")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(log)])
    monkeypatch.setattr(logger, "filters", [lambda record: False])
    monkeypatch.setattr(logger, "disabled", True)
    logging.disable()
    try:
        with closing(Core(Settings(), [tiny])) as core:
            decision = asyncio.run(core.submit(Upload(SMALL)))
    finally:
        logging.disable(logging.NOTSET)
    assert [line["decision_id"] for line in lines_in(log)] == [decision.id]


def test_the_core_loads_nothing_of_http_or_torch():
    program = "import sys, demur.serving.core, demur.serving.keeper; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"starlette", "fastapi", "uvicorn", "torch"}.isdisjoint(loaded)
