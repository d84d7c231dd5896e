from benchmarks import cuda as benchmark
from benchmarks import subjects, timing
from torch import nn

from stand_in_gpu import stand_in_unless_cuda


def test_the_benchmark_reports_each_method_and_both_ratios(monkeypatch, capsys):
    stand_in_unless_cuda("cpu", monkeypatch)
    monkeypatch.setattr(timing, "TURN_SECONDS", 1e-9)
    layers = [nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, subjects.CLASSES)]
    rates = benchmark.images_a_second(nn.Sequential(*layers).eval(), (3, 4, 4), "float32", rounds=1)
    assert list(rates) == ["demur", "plain", "replication"]

    benchmark.report("A tiny network", {"float32": dict(zip(rates, (700, 1000, 25), strict=True))})
    assert "| float32 | 700 | 1,000 | 25 | 0.7 (MISSES 0.8) | 28 (meets 20) |" in capsys.readouterr().out
