import gc
from collections import Counter

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.cli",
    "tests.support.builders.fixtures",
    "tests.support.kafka.fixtures",
    "tests.support.kafka.secured",
    "tests.support.scenarios.recovery",
    "tests.support.stores.fixtures",
]
_KAFKA_FIXTURES = {"cluster_factory", "kafka_dist", "any_kafka_dist"}


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the scenarios that are too slow for CI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    _put_slow_files_first(items)


def _put_slow_files_first(items):
    """So that the workers end together. Files with Kafka and few tests hold the long scenarios."""
    sizes = Counter(item.path for item in items)
    with_kafka = {item.path for item in items if _KAFKA_FIXTURES.intersection(item.fixturenames)}
    items.sort(key=lambda item: (item.path not in with_kafka, sizes[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the tests import
