import botocore.loaders
import pytest

from logkeel.base.backoff import Backoff
from logkeel.config.store import StoreSettings
from logkeel.stores.opening import open_store


@pytest.fixture(scope="session")
def aws_models():
    """Parsing them again for each client would slow every test."""
    return botocore.loaders.create_loader()


@pytest.fixture
async def opened(aws_models, monkeypatch):
    """Opens stores from `store:` sections, and closes them afterwards."""
    monkeypatch.setattr("botocore.session.create_loader", lambda *_: aws_models)
    stores = []

    async def open_(section, **changes):
        stores.append(await open_store(StoreSettings(**section | changes).options()))
        return stores[-1]

    yield open_
    for store in stores:
        await store.close()


@pytest.fixture(params=["minio", "fake_gcs", "azurite"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("logkeel.stores.bucket.store._BACKOFF", Backoff(limit=0))


@pytest.fixture
def proxy(server, fault_proxy, no_pauses):
    return fault_proxy(server.endpoint)


@pytest.fixture
async def proxied(server, proxy, opened):
    """A store whose requests pass through `proxy`."""
    return await opened(server.store_config(), endpoint=proxy.endpoint)
