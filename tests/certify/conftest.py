import pytest

from support import write_shapes


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    """New to the model: 40 images to tune on and 80 to certify with, as in `shapes`, but with no others to read."""
    return write_shapes(tmp_path_factory.mktemp("unseen"), per_class=60, seed=11)
