import pytest

from tests.support.builders.backups import StoredKraft, run
from tests.support.builders.metadata_logs import RICH
from tests.support.cli import back_up_files


@pytest.fixture(scope="session")
def rich_store(tmp_path_factory):
    """The recorded `kraft-rich` directory, backed up. Tests only read it."""
    store = tmp_path_factory.mktemp("rich") / "store"
    back_up_files(RICH, store)
    return store


@pytest.fixture
def rich(rich_store):
    return lambda *words, **options: run(*words, "--store", rich_store, **options)


@pytest.fixture
def kraft(tmp_path):
    """An empty timeline for a made-up log of 60 offsets."""
    return StoredKraft(tmp_path / "store")
