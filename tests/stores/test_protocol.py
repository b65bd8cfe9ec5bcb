"""The contract that every store keeps."""

import asyncio
import random
import time

import pytest

from logkeel.errors import ObjectMissing, StoreDenied, StoreMissing
from logkeel.stores.names import InvalidKey

ODD = [
    "a b",
    "a+b",
    "100%",
    "%2F",
    "%41",
    "q?x=1&y",
    "#1",
    "größe-日本-🙂",
    "<&>'\"",
    "a\\b",
    "*",
    "~",
    ";",
    "...",
]


@pytest.fixture
async def store(store_config, opened):
    return await opened(store_config)


@pytest.fixture
def real_folders(request):
    """SeaweedFS keeps files in folders, and docs/reference/stores.md lists how that shows."""
    return request.node.callspec.params["store_config"] == "seaweedfs"


async def keys(store, folder="", **arguments):
    return [listed.key for listed in await store.list(folder, **arguments)]


@pytest.mark.parametrize("size", [0, 300, 6 * 2**20 + 1])
async def test_an_object_comes_back_as_written(store, size):
    data = random.Random(size).randbytes(size)
    await store.put("kraft/1/parts/a", data)
    await store.put("kraft/1/parts/a", data)
    assert await store.get("kraft/1/parts/a") == data
    for first in (0, 1, 299, size + 10):
        assert await store.get("kraft/1/parts/a", first=first) == data[:first]
    [listed] = await store.list("")
    assert (listed.key, listed.size) == ("kraft/1/parts/a", size)
    assert listed.modified == pytest.approx(time.time(), abs=1500)


@pytest.mark.parametrize("size", [0, 300, 5 * 2**20])
async def test_a_range_is_read_and_is_short_or_empty_past_the_end(store, size):
    data = random.Random(size).randbytes(size)
    await store.put("a", data)
    for start in (1, 299, max(size - 1, 0), size, size + 10):
        for first in (None, 0, 1, 100, size + 10):
            assert await store.get("a", start=start, first=first) == data[start:][:first], (start, first)
    with pytest.raises(ObjectMissing):
        await store.get("nothing", start=5, first=5)


async def test_a_limit_gives_the_first_keys_and_fewer_only_at_the_end(store):
    written = [f"a/{folder}/0-{n:02}" for folder in "xy" for n in range(20)]
    await asyncio.gather(*(store.put(key, b"x") for key in ["0", *written, "b"]))
    for after in ("", written[0], written[18], written[19], written[-2], written[-1]):
        for limit in (0, 1, 3, 40, 41):
            expected = [key for key in written if key > after][:limit]
            assert await keys(store, "a/", after=after, limit=limit) == expected


@pytest.mark.parametrize("size", [300, 3 * 2**20])
async def test_an_object_appears_only_in_its_turn_and_never_if_it_is_cancelled_before(store, size):
    data, turn = random.Random(size).randbytes(size), asyncio.Event()
    patient = asyncio.create_task(store.put("a/patient", data, turn=turn))
    cancelled = asyncio.create_task(store.put("a/cancelled", data, turn=turn))
    for _ in range(3):
        await store.put("a/meanwhile", data)
    assert await keys(store) == ["a/meanwhile"]
    cancelled.cancel()
    await asyncio.wait([cancelled])
    turn.set()
    await patient
    assert await keys(store) == ["a/meanwhile", "a/patient"]
    assert await store.get("a/patient") == data


async def test_an_absent_key_is_missing_and_an_absent_folder_is_empty(store, real_folders):
    await store.put("a/b", b"x")
    for key in ("nothing", "a/b/c", "a/c", *([] if real_folders else ["a"])):
        with pytest.raises(ObjectMissing, match=key):
            await store.get(key)
    with pytest.raises(ObjectMissing):
        await store.get("nothing", first=5)
    assert await store.list("none/") == await store.folders("none/") == []


async def test_create_keeps_the_first_content_and_recognises_its_own(store):
    assert await store.create("t/timeline.json", b"first")
    assert await store.create("t/timeline.json", b"first")
    for other in (b"other", b"fir", b"first and more", b""):
        assert not await store.create("t/timeline.json", other)
    assert await store.get("t/timeline.json") == b"first"


async def test_racing_creates_have_one_winner(store):
    won = await asyncio.gather(*(store.create("t/timeline.json", b"%d" % n) for n in range(8)))
    assert won.count(True) == 1
    assert await store.get("t/timeline.json") == b"%d" % won.index(True)


async def test_listings_are_sorted_deep_and_start_after_a_key(store):
    written = ["a-b/1", "a.b/1", "a/1", "a/2/x", "a/3", "a0", "ab/1"]
    for key in reversed(written):
        await store.put(key, b"x")
    assert await keys(store) == written
    assert await keys(store, "a/") == ["a/1", "a/2/x", "a/3"]
    for after in ("a", "a/", "a/1", "a/2", "a/2/x", "a/3", "a-b/1", "z"):
        assert await keys(store, after=after) == [key for key in written if key > after]
        assert await keys(store, "a/", after=after) == [
            k for k in written if k > after and k.startswith("a/")
        ]
    assert await store.folders("") == ["a", "a-b", "a.b", "ab"]
    assert await store.folders("a/") == ["2"]


async def test_delete_removes_only_what_it_names_and_forgives_what_is_gone(store, real_folders):
    for key in ("a/1", "a/2", "b/c/1"):
        await store.put(key, b"x")
    await store.delete([])
    await store.delete(["never"])
    await store.delete(["a/1", "b/c/1", "a/never", "x/y/z"])
    assert await keys(store) == ["a/2"]
    assert await store.folders("") in ([["a"], ["a", "b"]] if real_folders else [["a"]])


async def test_odd_characters_stay_intact_in_keys_and_prefixes(store_config, opened, tmp_path, real_folders):
    odd = [name for name in ODD if not (real_folders and "\\" in name)]
    (tmp_path / "store" / "p q+%41#ü").mkdir(parents=True)
    store = await opened(store_config, url=store_config["url"] + "/p q+%41#ü/")
    written = sorted(f"{name}/{name}" for name in odd)
    for key in written:
        await store.put(key, key.encode())
    assert await store.folders("") == sorted(odd)
    assert await keys(await opened(store_config)) == [f"p q+%41#ü/{key}" for key in written]
    for index, key in enumerate(written):
        assert await store.get(key) == key.encode()
        assert await keys(store, key.split("/")[0] + "/") == [key]
        assert await keys(store, after=key) == written[index + 1 :]
    await store.delete(written[:1])
    await store.delete(written[1:])
    assert await keys(store) == []


async def test_keys_that_could_leave_the_store_are_refused(store):
    for key in ("", "/etc/x", "../x", "a/../../x", "a//b", "a/", "./a", "a\0b", "a\nb", "\udcff"):
        for call in (store.put(key, b""), store.create(key, b""), store.get(key), store.delete([key])):
            with pytest.raises(InvalidKey):
                await call
    for folder in ("a", "/", "../"):
        for call in (store.list(folder), store.folders(folder)):
            with pytest.raises(InvalidKey):
                await call
    assert await keys(store) == []


async def test_a_missing_bucket_or_directory_never_looks_empty(store_config, opened, real_folders):
    url = store_config["url"]
    store = await opened(store_config, url=url.replace("://", "://no-") if "://" in url else url + "-no")
    if real_folders:  # it takes a write for a request to create the bucket
        with pytest.raises(StoreDenied):
            await store.put("a", b"x")
    calls = [store.list(""), store.folders(""), store.get("a"), store.create("a", b"x")]
    calls += [] if real_folders else [store.put("a", b"x")]
    for call in (*calls, store.delete(["a"]), store.delete(["a", "b"])):
        with pytest.raises(StoreMissing, match=r"does not exist.*store\.url"):
            await call
