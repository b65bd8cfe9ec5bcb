import pytest

from logkeel.config.store import StoreSettings
from logkeel.stores.opening import open_store


@pytest.fixture
async def opened():
    """Opens stores from `store:` sections, and closes them afterwards."""
    stores = []

    async def open_(section, **changes):
        stores.append(await open_store(StoreSettings(**section | changes).options()))
        return stores[-1]

    yield open_
    for store in stores:
        await store.close()


@pytest.fixture(params=["minio", "fake_gcs"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("logkeel.stores.bucket.pause", lambda *_: 0)
