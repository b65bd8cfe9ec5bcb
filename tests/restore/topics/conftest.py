import pytest

from tests.support.kafka.fixtures import lasting_node
from tests.support.scenarios.topic_restore import Scene

HASTY = {
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.enable": True,
    "log.retention.check.interval.ms": 200,
    "log.initial.task.delay.ms": 0,
    "auto.create.topics.enable": True,
}
"""A broker that compacts and expires at once, so that a restore which leaves it an opening is found out."""


@pytest.fixture(scope="session")
def hasty_kafka(kafka_dist, tmp_path_factory):
    with lasting_node(kafka_dist, tmp_path_factory, HASTY) as cluster:
        yield cluster


@pytest.fixture
def scene(hasty_kafka, tmp_path):
    return Scene(hasty_kafka, tmp_path / "store")


@pytest.fixture(scope="module")
def old_hasty_kafka(oldest_kafka_dist, tmp_path_factory):
    with lasting_node(oldest_kafka_dist, tmp_path_factory, HASTY) as cluster:
        yield cluster


@pytest.fixture(params=["hasty_kafka", pytest.param("old_hasty_kafka", marks=pytest.mark.long)])
def any_scene(request, tmp_path):
    return Scene(request.getfixturevalue(request.param), tmp_path / "store")
