import pytest

from tests.support.builders.cluster_backups import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
