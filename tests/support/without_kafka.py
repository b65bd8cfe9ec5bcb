"""A pytest plugin that leaves the fast tests: those that start no Kafka, and install or deploy nothing."""

_KAFKA = {"kafka_dist", "oldest_kafka_dist", "any_kafka_dist", "cluster_factory"}
_SLOW = ("tests/deploy/", "tests/simulation/", "tests/test_packaging.py")


def pytest_collection_modifyitems(items):
    items[:] = [i for i in items if not _KAFKA & set(i.fixturenames) and not i.nodeid.startswith(_SLOW)]
