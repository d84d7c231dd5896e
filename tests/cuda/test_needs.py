from types import SimpleNamespace

import cuda_needs


def test_each_missing_dependency_is_named(monkeypatch):
    installed = [SimpleNamespace(name=name) for name in ("Pillow", "prometheus_client")]
    monkeypatch.setattr(cuda_needs, "distributions", lambda: installed)
    missing = set(cuda_needs.missing_for_folders())
    assert {"imagecodecs", "python-multipart", "accelerate"} <= missing
    assert not {"pillow", "prometheus-client", "psycopg"} & missing
