import pytest

from tests.support.redpanda.node import Admin, Node


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "data").found()


@pytest.fixture
def admin(node):
    with Admin(node) as server:
        yield server


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
