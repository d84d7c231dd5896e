import pytest

from demur import Predictor
from support.hospital import Pacs, receiving_webhooks


@pytest.fixture
def pacs(tmp_path):
    pacs = Pacs(tmp_path / "pacs").start()
    yield pacs
    pacs.stop()


@pytest.fixture
def hook():
    with receiving_webhooks() as hook:
        yield hook


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "reviews.db")


@pytest.fixture(scope="session")
def heads():
    return Predictor("fetal-head")
