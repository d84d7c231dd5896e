from types import SimpleNamespace

import cuda_needs


def test_each_missing_dependency_is_named(monkeypatch):
    installed = [SimpleNamespace(name=name) for name in ("Pillow", "prometheus_client")]
    monkeypatch.setattr(cuda_needs, "distributions", lambda: installed)
    missing = set(cuda_needs.missing_for_folders())
    assert {"imagecodecs", "python-multipart", "accelerate"} <= missing
    assert not {"pillow", "prometheus-client", "psycopg"} & missing


def test_no_warning_filter_makes_pytest_import_a_package(pytestconfig):
    categories = [part for each in pytestconfig.getini("filterwarnings") for part in each.split(":")[2:3]]
    assert not [category for category in categories if "." in category]
