"""Every cloud under faults. Each test ends with the same store working again."""

import asyncio
import contextlib
import re

import pytest

from logkeel.errors import ObjectMissing, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.bucket.backend import CONNECTIONS
from logkeel.stores.counting import CountingStore
from logkeel.stores.timeouts import allowance
from tests.support.fault_proxy import reply

CALLS = {
    "put": lambda store: store.put("a/new", b"x"),
    "create": lambda store: store.create("a/once", b"x"),
    "get": lambda store: store.get("a/old"),
    "list": lambda store: store.list("a/"),
    "folders": lambda store: store.folders(""),
    "delete": lambda store: store.delete(["b/1", "b/2"]),
}


async def test_passing_failures_are_retried(proxied, proxy):
    await proxied.put("a/old", b"old" * 10)
    for call in CALLS.values():
        proxy.fail(times=1)
        proxy.throttle(times=1)
        proxy.lose_replies(times=1)
        await call(proxied)
    proxy.fail(429, "TooManyRequests", times=1)
    proxy.cut_replies(times=2)
    assert await proxied.get("a/old") == b"old" * 10
    proxy.cut_replies(times=2)
    assert [listed.key for listed in await proxied.list("")] == ["a/new", "a/old", "a/once"]


@pytest.mark.parametrize("fault", ["fail", "throttle", "refuse", "lose_replies"])
async def test_an_outage_is_reported_and_then_forgotten(proxied, proxy, fault):
    await proxied.put("a/old", b"old")
    getattr(proxy, fault)()
    for call in CALLS.values():
        with pytest.raises(StoreUnavailable, match=f"^cannot .* in {proxied.url}: .*; .*check"):
            await call(proxied)
    proxy.heal()
    for call in CALLS.values():
        await call(proxied)
    assert await proxied.get("a/new") == b"x"


async def test_a_store_that_replaces_nothing_takes_a_resent_write(proxied, proxy):
    proxy.lose_replies(kinds=["put"], times=1)
    proxy.fail(403, "AccessDenied", kinds=["put"])
    await proxied.put("a", b"x")
    for key in ("a", "b"):
        with pytest.raises(StoreDenied):
            await proxied.put(key, b"y")


async def test_a_frozen_store_runs_into_the_deadline(proxied, proxy, server, opened):
    hasty = await opened(
        server.store_config(), url=proxied.url, endpoint=proxy.endpoint, timeout="300ms", attempts=1
    )
    await proxied.put("a/old", b"old")
    proxy.freeze()
    for error in await asyncio.gather(*(call(hasty) for call in CALLS.values()), return_exceptions=True):
        assert isinstance(error, StoreUnavailable)
        assert "in time" in str(error)
    proxy.heal()
    for _ in range(100):  # on a loaded machine, so short a deadline can end a healthy request too
        if (data := (await asyncio.gather(hasty.get("a/old"), return_exceptions=True))[0]) == b"old":
            break
    assert data == b"old"


async def test_a_turn_that_comes_after_the_deadline_is_waited_for(proxied, proxy, monkeypatch):
    data, turn, deadlines = bytes(2**20), asyncio.Event(), [0]
    monkeypatch.setattr(
        "logkeel.stores.bucket.store.allowance", lambda *_: deadlines.pop() if deadlines else 60
    )
    put = asyncio.create_task(proxied.put("a/late", data, turn=turn))
    await asyncio.sleep(0)
    await proxied.put("a/meanwhile", data)
    assert [listed.key for listed in await proxied.list("a/")] == ["a/meanwhile"]
    turn.set()
    await put
    assert (await proxied.get("a/late"), deadlines) == (data, [])


async def test_uploads_that_wait_for_their_turn_leave_connections_to_others(server, opened):
    store, data, turn = await opened(server.store_config(), timeout="1h"), bytes(300_000), asyncio.Event()
    waiting = [asyncio.create_task(store.put(f"a/{n}", data, turn=turn)) for n in range(CONNECTIONS + 1)]
    await asyncio.sleep(0)
    await asyncio.wait_for(store.put("a/first", data), 120)
    turn.set()
    await asyncio.gather(*waiting)
    assert len(await store.list("a/")) == CONNECTIONS + 2


async def test_a_store_opens_while_it_is_down(server, proxy, opened):
    proxy.refuse()
    store = await opened(server.store_config(), endpoint=proxy.endpoint)
    proxy.heal()
    assert await store.list("") == []
    assert proxy.counts == {"list": 1}


async def test_cancelled_calls_leave_the_store_usable(proxied, proxy):
    proxy.hang()
    calls = [asyncio.create_task(proxied.put(f"k{n}", b"x")) for n in range(40)]
    while proxy.counts["put"] < 32:
        await asyncio.sleep(0.01)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls)
    proxy.heal()
    await proxied.put("after", b"y")
    assert await proxied.get("after") == b"y"


async def test_create_knows_its_own_write_after_a_lost_reply(proxied, proxy):
    proxy.lose_replies(kinds=["put"], times=1)
    assert await proxied.create("t", b"mine")
    assert not await proxied.create("t", b"other")


async def test_create_loses_to_a_writer_that_slips_in_before_it(proxied, proxy, server):
    async def overtake(request):
        server.plant(proxied.url.split("/")[2], "prod/t", b"theirs")
        return await proxy.forward(request)

    proxy.inject(overtake, kinds=["put"], times=1)
    assert not await proxied.create("t", b"mine")
    assert await proxied.get("t") == b"theirs"


async def test_a_body_that_is_damaged_on_the_way_is_sent_again(proxied, proxy):
    async def damage(request):
        request.body = request.body.replace(b"precious", b"precioux")
        return await proxy.forward(request)

    proxy.inject(damage, kinds=["put"], times=1)
    await proxied.put("a", b"precious")
    assert proxy.counts["put"] == 2
    assert await proxied.get("a") == b"precious"


async def test_refused_deletes_are_reported_without_retries(proxied, proxy):
    await proxied.put("a", b"x")
    proxy.refuse_deletes()
    with pytest.raises(StoreDenied, match=r"s3:DeleteObject|storage\.objects\.delete|Data Contributor"):
        await proxied.delete(["a"])
    assert proxy.counts["delete"] == 1
    proxy.heal()
    await proxied.delete(["a"])
    assert await proxied.list("") == []


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html><body>Log in</body></html>"), (200, b"{}"), (404, b"Not here\x1b[2J")]
)
async def test_a_web_server_is_not_taken_for_an_empty_store(proxied, proxy, status, body):
    proxy.answer(status, body)
    for name in ("put", "list", "folders", *(["get"] if status == 404 else [])):
        with pytest.raises(StoreError, match=r"store\.endpoint") as caught:
            await CALLS[name](proxied)
        assert not isinstance(caught.value, ObjectMissing)
        assert str(caught.value).isprintable()


@pytest.mark.parametrize("server", ["minio", "fake_gcs"], indirect=True)  # Azure's SDK refuses such a reply
async def test_a_server_that_ignores_ranges_still_gives_the_first_bytes(proxied, proxy):
    await proxied.put("a", b"abcdef")
    proxy.inject(lambda _: asyncio.sleep(0, reply(200, b"abcdef")), kinds=["get"])
    assert await proxied.get("a", first=2) == b"ab"
    assert await proxied.get("a", start=3, first=2) == b"de"
    assert await proxied.get("a", start=3) == b"def"
    assert await proxied.get("a", start=9) == b""


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (200, b"abcdef", {}),
        (206, b"cd", {}),
        (206, b"ef", {"Content-Range": "bytes 4-5/6"}),
        (206, b"abcdef", {"Content-Range": "bytes 0-5/6"}),
    ],
)
async def test_a_reply_with_another_range_never_gives_wrong_bytes(proxied, proxy, status, body, headers):
    proxy.answer(status, body, headers | {"x-ms-blob-type": "BlockBlob"})
    with contextlib.suppress(StoreError):
        assert await proxied.get("a", start=2, first=2) == b"cd"


async def test_a_limit_fetches_only_the_pages_that_it_needs(proxied, proxy, monkeypatch):
    monkeypatch.setattr("logkeel.stores.bucket.store._PAGE_KEYS", 3)
    await asyncio.gather(*(proxied.put(f"a/{n}", b"") for n in range(10)))
    for limit, pages in ((1, 1), (3, 1), (4, 2)):
        proxy.counts.clear()
        assert len(await proxied.list("a/", limit=limit)) == limit
        assert proxy.counts["list"] == pages


async def test_foreign_objects_do_not_break_a_listing(proxied, server):
    bucket = proxied.url.split("/")[2]
    for name in (
        "prod/",
        "prod/a/",
        "prod/a/bell\x07",
        "prod/a/line\nbreak",
        "prod-other/x",
        "prod/a/notes.txt",
    ):
        # Azure escapes a name that XML cannot hold. Azurite fails every listing instead.
        if "\x07" not in name or not proxied.url.startswith("az:"):
            server.plant(bucket, name)
    await proxied.put("a/1", b"x")
    assert [listed.key for listed in await proxied.list("")] == ["a/1", "a/notes.txt"]
    assert await proxied.folders("") == ["a"]


@pytest.mark.parametrize("page", [7, pytest.param(1000, marks=pytest.mark.long)])
async def test_more_keys_than_a_page_are_listed_deleted_and_counted(server, proxy, opened, monkeypatch, page):
    monkeypatch.setattr("logkeel.stores.bucket.store._PAGE_KEYS", page)
    monkeypatch.setattr("logkeel.stores.s3.client.S3.delete_batch", page)
    section = server.store_config()
    direct = await opened(section)
    keys = [f"p/{n:04}/x" for n in range(page + 3)]
    for start in range(0, len(keys), 20):
        await asyncio.gather(*(direct.put(key, b"") for key in keys[start : start + 20]))
    store = CountingStore(await opened(section, endpoint=proxy.endpoint))
    proxy.throttle(times=1, when=lambda request: re.search("(?i)(token|marker)=", request.target))
    assert [listed.key for listed in await store.list("p/", after=keys[0])] == keys[1:]
    assert store.calls["list"] == 1
    assert store.requests["list"] == proxy.counts["list"] == 3
    assert await store.folders("p/") == [key.split("/")[1] for key in keys]
    await direct.delete(keys[:-1])
    assert [listed.key for listed in await store.list("")] == keys[-1:]


def test_deadlines_grow_with_size():
    assert allowance(10, 0) == 10
    assert allowance(10, 64 * 2**20) == 10 + 64 * 4
