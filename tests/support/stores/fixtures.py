"""Fixtures for stores. The servers are shared by the whole run: take a new bucket, and never stop them."""

import contextlib

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.stores.servers import FakeGcs, Minio


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def fake_gcs(tmp_path_factory):
    with FakeGcs(tmp_path_factory.mktemp("fake-gcs")) as server:
        yield server


@pytest.fixture(params=["directory", "s3", "gcs"])
def store_config(request, tmp_path):
    """The `store:` section of a configuration, for an empty store of each kind."""
    if request.param == "directory":
        (tmp_path / "store").mkdir()
        return {"url": str(tmp_path / "store")}
    return request.getfixturevalue({"s3": "minio", "gcs": "fake_gcs"}[request.param]).store_config()


@pytest.fixture
def fault_proxy():
    """`fault_proxy(endpoint)` starts a FaultProxy in front of a server. Use its `.endpoint` instead."""
    with contextlib.ExitStack() as stack:
        yield lambda endpoint: stack.enter_context(FaultProxy(endpoint))


@pytest.fixture(params=["minio", "fake_gcs"])
def bucket_server(request):
    return request.getfixturevalue(request.param)
