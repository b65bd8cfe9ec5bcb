"""fake-gcs-server checks no credentials, so the proxy plays Google's token service and its refusals."""

import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from logkeel.errors import ConfigError, StoreDenied, StoreError, StoreUnavailable
from tests.support.certificates import Authority
from tests.support.fault_proxy import reply
from tests.support.stores.servers import FakeGcs


@pytest.fixture
def server(fake_gcs):
    return fake_gcs


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(autouse=True)
def google(fake_gcs, fault_proxy, private_key, tmp_path, monkeypatch):
    """Issues tokens named `<account>-<number>`, as the token service and as the metadata server."""
    service = fault_proxy(fake_gcs.endpoint)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr("gcloud.aio.auth.token.GCE_ENDPOINT_TOKEN", service.endpoint + "/metadata")

    async def issue(request):
        account = "machine"
        if request.method == "POST":
            [assertion] = parse_qs(request.body.decode())["assertion"]
            claims = jwt.decode(assertion, private_key.public_key(), ["RS256"], audience=service.endpoint)
            account = claims["iss"] if claims["scope"].endswith("devstorage.read_write") else "greedy"
        body = {"access_token": f"{account}-{service.counts.total()}", "expires_in": 3600}
        return reply(200, json.dumps(body).encode(), {"Content-Type": "application/json"})

    def key_file(account, **changes):
        key = {"type": "service_account", "client_email": account, "token_uri": service.endpoint}
        key["private_key"] = private_key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        ).decode()
        (tmp_path / "key.json").write_text(json.dumps(key | changes))
        return tmp_path / "key.json"

    service.inject(issue)
    return SimpleNamespace(service=service, issue=issue, key_file=key_file)


@pytest.fixture
async def signed(fake_gcs, proxy, opened, google):
    return await opened(
        fake_gcs.store_config(), endpoint=proxy.endpoint, credentials_file=google.key_file("old")
    )


def last_token(proxy):
    return proxy.recent[-1].headers["authorization"].removeprefix("Bearer ")


async def test_a_token_is_reused_and_replaced_when_rejected(signed, proxy):
    await signed.put("a", b"x")
    await signed.list("")
    assert last_token(proxy) == "old-1"
    proxy.fail(401, "authError", when=lambda request: request.headers["authorization"].endswith("old-1"))
    assert await signed.get("a") == b"x"
    assert last_token(proxy) == "old-2"


async def test_a_revoked_key_is_named_and_its_successor_is_read(signed, proxy, google):
    await signed.put("a", b"x")
    proxy.fail(401, "authError", when=lambda request: "old" in request.headers["authorization"])
    with pytest.raises(StoreDenied, match="renew"):
        await signed.get("a")
    google.key_file("new")
    assert await signed.get("a") == b"x"


async def test_a_token_serves_until_it_expires_while_the_token_service_is_down(
    signed, proxy, google, monkeypatch
):
    def pass_time(seconds):
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + seconds)
        monkeypatch.setattr("logkeel.stores.bucket.tokens.time", clock)

    await signed.put("a", b"x")
    google.service.refuse()
    pass_time(2000)
    assert await signed.get("a") == b"x"
    pass_time(3600)
    with pytest.raises(StoreUnavailable, match="token service did not answer"):
        await signed.get("a")
    google.service.heal()
    google.service.inject(google.issue)
    assert await signed.get("a") == b"x"
    assert last_token(proxy) == "old-2"


async def test_a_refused_or_damaged_key_is_named(signed, google):
    google.service.heal()
    google.service.answer(400, b'{"error": "invalid_grant"}')
    with pytest.raises(StoreDenied, match=r"invalid_grant.*still valid"):
        await signed.list("")
    google.key_file("old", private_key="hunter2")
    with pytest.raises(StoreDenied, match="issue a new file") as caught:
        await signed.list("")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("content", [None, "", '{"private_key": "hunter2', "[]", '{"type": "other"}'])
async def test_a_malformed_file_never_falls_back_on_the_machine(fake_gcs, opened, google, tmp_path, content):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    with pytest.raises(ConfigError, match=r"store\.credentials_file") as caught:
        await opened(fake_gcs.store_config(), credentials_file=tmp_path / "bad")
    assert "hunter2" not in str(caught.value)
    assert not google.service.counts


@pytest.mark.parametrize(
    ("layout", "content"),
    [
        (None, "subject\n"),
        ({"type": "text"}, "subject"),
        ({"type": "json", "subject_token_field_name": "id_token"}, '{"id_token": "subject", "other": 1}\n'),
    ],
)
async def test_an_external_account_sends_the_token_that_its_file_holds(
    fake_gcs, proxy, opened, google, tmp_path, layout, content
):
    async def exchange(request):
        [subject] = parse_qs(request.body.decode())["subject_token"]
        body = json.dumps({"access_token": f"for {subject}", "expires_in": 3600})
        return reply(200, body.encode(), {"Content-Type": "application/json"})

    google.service.heal()
    google.service.inject(exchange)
    source = {"file": str(tmp_path / "subject")} | ({"format": layout} if layout else {})
    account = {"type": "external_account", "audience": "pool", "subject_token_type": "jwt"}
    account |= {"token_url": google.service.endpoint, "credential_source": source}
    (tmp_path / "account.json").write_text(json.dumps(account))
    store = await opened(
        fake_gcs.store_config(), endpoint=proxy.endpoint, credentials_file=tmp_path / "account.json"
    )
    with pytest.raises(StoreDenied, match="cannot read the credential_source file"):
        await store.list("")
    for unfit in ("", *(["hunter2", '{"token": "hunter2"}', "[]"] if "{" in content else [])):
        (tmp_path / "subject").write_text(unfit)
        with pytest.raises(StoreDenied, match="does not hold") as caught:
            await store.list("")
        assert "hunter2" not in str(caught.value)
    (tmp_path / "subject").write_text(content)
    assert await store.list("") == []
    assert last_token(proxy) == "for subject"


async def test_found_credentials_are_not_sent_over_plain_http(fake_gcs, proxy, opened, google, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file("found")))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.endpoint.removeprefix("http://"))
    await (await opened({"url": fake_gcs.store_config()["url"]})).put("a", b"x")
    assert "authorization" not in proxy.recent[-1].headers


async def test_a_private_endpoint_is_verified_and_gets_the_usual_credentials(
    opened, google, tmp_path, monkeypatch
):
    with FakeGcs(tmp_path, authority=Authority(tmp_path)) as secure:
        with pytest.raises(StoreError, match=r"not trusted.*store\.ca_file"):
            await (await opened(secure.store_config())).list("")
        assert await (await opened(secure.store_config(), ca_file=secure.ca_file)).create("a", b"x")
        assert google.service.recent[-1].target == "/metadata"
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file("found")))
        assert await (await opened(secure.store_config(), ca_file=secure.ca_file)).create("a", b"x")
        assert google.service.recent[-1].method == "POST"


async def test_a_resent_write_succeeds_where_overwriting_is_forbidden(proxied, proxy):
    proxy.lose_replies(kinds=["put"], times=1)
    proxy.fail(403, "forbidden", kinds=["put"])
    await proxied.put("a", b"x")
    for key in ("a", "b"):
        with pytest.raises(StoreDenied, match=r"storage\.objects\.create"):
            await proxied.put(key, b"y")


async def test_a_large_object_is_one_request(proxied, proxy):
    await proxied.put("a", bytes(6 * 2**20))
    assert proxy.counts == {"put": 1}
