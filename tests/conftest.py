import gc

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
    "tests.support.stores.fixtures",
]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the scenarios that are too slow for CI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the tests import
