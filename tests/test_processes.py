import logging
import os

import pytest

from demur.processes import Child, ChildEndedError, usable_cores


def test_a_child_returns_raises_logs_and_ends(caplog):
    child = Child()
    assert child.call(os.getpid) == child.process.pid
    assert child.call(print, "not a reply", flush=True) is None
    with pytest.raises(ValueError, match="invalid literal"):
        child.call(int, "seven")
    child.call(logging.getLogger("demur.test").warning, "Said %s.", "there")
    assert caplog.messages == ["Said there."]
    with pytest.raises(ChildEndedError, match="code 3"):
        child.call(os._exit, 3)
    assert not child.is_alive


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_usable_cores_follow_affinity_and_a_containers_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path) == cores
