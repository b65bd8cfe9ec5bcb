"""Fixtures for stores. The servers are shared by the whole run: take a new bucket, and never stop them."""

import contextlib

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.stores.azurite import Azurite
from tests.support.stores.seaweedfs import SeaweedFs
from tests.support.stores.servers import FakeGcs, Minio

_SERVERS = {"s3": "minio", "gcs": "fake_gcs", "azure": "azurite", "seaweedfs": "seaweedfs"}


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def fake_gcs(tmp_path_factory):
    with FakeGcs(tmp_path_factory.mktemp("fake-gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(params=["directory", "s3", "gcs", "azure", pytest.param("seaweedfs", marks=pytest.mark.long)])
def store_config(request, tmp_path):
    """The `store:` section of a configuration, for an empty store of each kind."""
    if request.param == "directory":
        (tmp_path / "store").mkdir()
        return {"url": str(tmp_path / "store")}
    return request.getfixturevalue(_SERVERS[request.param]).store_config()


@pytest.fixture
def fault_proxy():
    """`fault_proxy(endpoint)` starts a FaultProxy in front of a server. Use its `.endpoint` instead."""
    with contextlib.ExitStack() as stack:
        yield lambda endpoint: stack.enter_context(FaultProxy(endpoint))


@pytest.fixture(params=["minio", "fake_gcs", pytest.param("azurite", marks=pytest.mark.long)])
def bucket_server(request):
    return request.getfixturevalue(request.param)
