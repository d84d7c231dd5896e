import pytest

from support.laboratory import laboratory
from support.pages import enter_key


@pytest.fixture
def lab(caller, tmp_path):
    """Only what the model is unsure of waits, and no image goes to a second reader."""
    with laboratory(caller, tmp_path / "reviews.db", audit_rate=0) as server:
        yield server


@pytest.fixture
def visit(page, lab):
    """Open a page with a person's key."""

    def go(path, name="first"):
        page.goto(lab.url + path)
        enter_key(page, f"{name}-key")

    return go
