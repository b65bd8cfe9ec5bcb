import shutil

import pytest

from logkeel.errors import ObjectMissing, StoreMissing
from logkeel.stores.counting import CountingStore
from logkeel.stores.directory.store import DirectoryStore


async def test_calls_failures_and_bytes_are_counted(tmp_path):
    store = CountingStore(DirectoryStore(tmp_path / "store", create=True))
    await store.put("a/1", b"12345")
    await store.create("a/2", b"123")
    await store.get("a/1", first=2)
    await store.list("")
    await store.folders("")
    await store.delete(["a/1", "a/2"])
    with pytest.raises(ObjectMissing):
        await store.get("a/1")
    shutil.rmtree(store.url)
    with pytest.raises(StoreMissing):
        await store.put("a/3", b"lost")
    assert store.requests == {"put": 3, "get": 2, "list": 2, "delete": 1}
    assert store.errors == {"put": 1, "get": 0, "list": 0, "delete": 0}
    assert (store.bytes_up, store.bytes_down) == (8, 2)


async def test_requests_are_what_the_server_saw(proxied, proxy):
    store = CountingStore(proxied)
    proxy.throttle(times=2)
    await store.put("a", b"x")
    await store.create("b", b"x")
    await store.list("")
    await store.delete(["a", "b", "c"])
    assert store.requests == proxy.counts
    assert store.calls["put"] == 2
    assert not any(store.errors.values())
