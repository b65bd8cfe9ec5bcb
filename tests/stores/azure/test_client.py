import base64
import random
import re
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from logkeel.errors import StoreDenied, StoreError, StoreUnavailable
from tests.support.fault_proxy import reply
from tests.support.stores.azurite import ACCOUNT_KEY
from tests.support.stores.servers import bucket_of

KEYS = [f"parts/{n:02}x" for n in range(20)]


def query_of(request):
    return {name: value for name, [value] in parse_qs(urlsplit(request.target).query).items()}


@pytest.fixture
async def paged(azurite, proxy, opened, monkeypatch):
    """Five pages of keys. With a SAS token, so that the proxy may change a request."""
    monkeypatch.setattr("logkeel.stores.bucket.store._PAGE_KEYS", 4)
    store = await opened(azurite.sas_config("rcl"), endpoint=proxy.endpoint)
    for key in KEYS:
        await store.put(key, b"")
    return store


async def tail(store, count):
    assert [listed.key for listed in await store.list("parts/", after=KEYS[-count - 1])] == KEYS[-count:]


async def test_listing_the_newest_keys_takes_one_request_though_azurite_ignores_the_start(paged, proxy):
    await tail(paged, 2)
    assert proxy.counts["list"] == 3
    for count in (1, 2, 3):
        await tail(paged, count)
    assert proxy.counts["list"] == 6
    await tail(paged, 11)


@pytest.mark.parametrize(("obeys_start", "requests"), [(True, 2), (False, 11)])
async def test_a_server_with_opaque_markers_is_never_sent_a_key_as_one(paged, proxy, obeys_start, requests):
    """Azure's markers are opaque, and it obeys `startFrom`. The proxy makes Azurite behave so."""

    async def as_azure(request):
        query = query_of(request)
        if "marker" in query:
            if not query["marker"].startswith("2!"):
                return reply(400)
            plain = quote(base64.b16decode(query["marker"][2:]))
            request.target = re.sub(r"marker=[^&]*", f"marker={plain}", request.target)
        elif obeys_start:
            assert request.headers["x-ms-version"] >= "2026-02-06"
            request.target += "&marker=" + max(
                f"prod/{key}" for key in KEYS if f"prod/{key}" < query["startFrom"]
            )
        body = re.search(rb"<\?xml.*</EnumerationResults>", await proxy.forward(request))[0]
        body = re.sub(rb"(?<=<NextMarker>)[^<]+", lambda found: b"2!" + base64.b16encode(found[0]), body)
        return reply(200, body, {"Content-Type": "application/xml"})

    proxy.inject(as_azure, kinds=["list"])
    await tail(paged, 2)
    await tail(paged, 2)
    assert proxy.counts["list"] == requests


async def test_topics_that_differ_by_a_last_dot_keep_their_own_folders(proxied, azurite):
    for topic in ("orders", "orders."):
        await proxied.put(f"topics/{topic}/1", topic.encode())
    names = azurite.blobs.get_container_client(proxied.url.split("/")[2]).list_blob_names()
    assert list(names) == ["prod/topics/orders/1", "prod/topics/orders\N{FULLWIDTH FULL STOP}/1"]
    assert await proxied.folders("topics/") == ["orders", "orders."]


async def test_the_folders_of_a_hierarchical_namespace_are_not_objects(proxied, azurite):
    azurite.plant(proxied.url.split("/")[2], "prod/a", metadata={"hdi_isfolder": "true"})
    await proxied.put("a/1", b"")
    assert [listed.key for listed in await proxied.list("")] == ["a/1"]


async def test_a_large_object_is_one_upload_and_its_ranges_outlive_a_resent_write(proxied, proxy, azurite):
    data = random.Random(0).randbytes(5 * 2**20)
    await proxied.put("a", data)
    assert proxy.counts == {"put": 1}

    async def resend(request):
        azurite.plant(proxied.url.split("/")[2], "prod/a", data)
        return await proxy.forward(request)

    proxy.inject(resend, times=1, when=lambda request: "if-match" in request.headers)
    assert await proxied.get("a") == data
    assert proxied.http_requests["get"] == proxy.counts["get"] == 5


async def test_a_reply_that_is_always_cut_is_an_outage(azurite, proxy, opened):
    store = await opened(azurite.store_config(), endpoint=proxy.endpoint, attempts=1)
    await store.put("a", bytes(100))
    proxy.cut_replies()
    with pytest.raises(StoreUnavailable, match="connection"):
        await store.get("a")


async def test_a_token_that_may_only_create_resends_a_write_and_replaces_nothing(azurite, proxy, opened):
    store = await opened(azurite.sas_config("rcl"), endpoint=proxy.endpoint)
    proxy.lose_replies(kinds=["put"], times=1)
    await store.put("a", b"x")
    assert await store.enforces_create_only("a", b"x")
    for call in (store.put("a", b"y"), store.delete(["a"])):
        with pytest.raises(StoreDenied, match="in a SAS token"):
            await call
    assert await store.get("a") == b"x"


async def test_an_immutable_container_takes_a_resent_write_and_names_the_setting(proxied, proxy):
    proxy.lose_replies(kinds=["put"], times=1)
    proxy.fail(409, "BlobImmutableDueToPolicy", kinds=["put", "delete"])
    await proxied.put("a", b"x")
    with pytest.raises(StoreDenied, match="allow_delete"):
        await proxied.delete(["a"])


async def test_an_expired_token_is_named_and_its_successor_is_read(azurite, opened, tmp_path):
    section, file = azurite.sas_config("rcl", days=-1), tmp_path / "sas"
    file.write_text(section.pop("sas_token"))
    store = await opened(section, sas_token_file=file)
    with pytest.raises(StoreDenied, match=r"store\.sas_token_file expired on"):
        await store.list("")
    file.write_text(azurite.sas_token(section, "rcl") + "\n")
    assert await store.create("a", b"x")


async def test_a_changed_file_gives_a_new_key_but_never_another_account(
    azurite, opened, tmp_path, monkeypatch
):
    monkeypatch.setattr("logkeel.stores.azure.client._REREAD_SECONDS", -1)
    section, file = azurite.store_config(), tmp_path / "string"
    right = section.pop("connection_string")
    file.write_text(right.replace(ACCOUNT_KEY, "AAAA"))
    store = await opened(section, connection_string_file=file)
    with pytest.raises(StoreDenied):
        await store.list("")
    elsewhere = right.replace(azurite.endpoint, "http://127.0.0.1:1/other")
    file.write_text(elsewhere)
    with pytest.raises(StoreDenied, match="another account"):
        await store.list("")
    for number, text in enumerate((right, "", elsewhere)):
        file.write_text(text)
        await store.put(f"a/{number}", b"x")
    assert len(list(azurite.blobs.get_container_client(bucket_of(section)).list_blob_names())) == 3


async def test_no_error_or_log_line_shows_a_token_and_no_redirect_is_followed(
    azurite, proxy, fault_proxy, opened, caplog
):
    caplog.set_level("INFO")
    section, other = azurite.sas_config("rcl"), fault_proxy(azurite.endpoint)
    store = await opened(section, endpoint=proxy.endpoint, attempts=1)

    async def garbage(_):
        return b"not HTTP\r\n\r\n"

    async def echo(request):
        return reply(403, f"Blocked: {request.target}".encode())

    said = []
    for fault in (
        lambda: proxy.inject(garbage),
        lambda: proxy.inject(echo),
        lambda: proxy.answer(307, headers={"Location": other.endpoint}),
        proxy.refuse,
    ):
        proxy.heal()
        fault()
        with pytest.raises(StoreError) as caught:
            await store.list("")
        said.append(str(caught.value))
    assert not re.search(r"sig=(?!REDACTED|\*)", " ".join(said) + caplog.text)
    assert not other.counts


async def test_an_endpoint_that_ends_in_the_container_is_named(azurite, opened):
    section = azurite.store_config()
    store = await opened(section, endpoint=f"{azurite.endpoint}/{bucket_of(section)}")
    with pytest.raises(StoreError, match=r"store\.endpoint"):
        await store.list("")
