import aiohttp
import pytest


@pytest.fixture
def server(azurite):
    return azurite


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """The SDK has addresses of its own for every service. A test that would dial one fails first."""
    resolve = aiohttp.TCPConnector._resolve_host

    async def checked(self, host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"{host} is not on loopback")
        return await resolve(self, host, *arguments, **options)

    monkeypatch.setattr(aiohttp.TCPConnector, "_resolve_host", checked)
