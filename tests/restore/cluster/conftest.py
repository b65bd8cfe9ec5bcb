import pytest

from tests.restore.cluster.made_up import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
