import os

from hypothesis import HealthCheck, settings

# No client may look for credentials outside this machine, or find the developer's own.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "LOGKEEL_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="logkeel-test",
    AWS_SECRET_ACCESS_KEY="logkeel-test-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
# Tests start the command hundreds of times, and compiling it would be a third of each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.cli",
    "tests.support.kafka_fixtures",
    "tests.support.secured_kafka",
    "tests.support.store_fixtures",
]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the scenarios that are too slow for CI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
