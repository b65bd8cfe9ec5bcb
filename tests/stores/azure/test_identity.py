"""Azurite checks each token's audience and lifetime. A mock on loopback issues them."""

import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest

from logkeel.errors import ConfigError, StoreDenied, StoreError, StoreUnavailable
from tests.support.certificates import Authority
from tests.support.machine import free_port
from tests.support.stores.azurite import Azurite

pytestmark = pytest.mark.usefixtures("no_pauses")


class Issuer(BaseHTTPRequestHandler):
    """Microsoft Entra for a POST, and a machine's metadata service for a GET."""

    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        self.answer(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))

    def answer(self, fields):
        state, now = self.server.state, int(time.time())
        state.asked.append(fields | {"path": urlsplit(self.path).path})
        audience = fields.get("resource") or fields["scope"].removesuffix("/.default")
        claims = {"aud": audience, "iss": "https://sts.windows.net/tenant/", "iat": now - 99, "nbf": now - 99}
        token = jwt.encode(claims | {"exp": now + (state.lives.pop() if state.lives else 3600)}, "k" * 32)
        content = {"access_token": token, "expires_in": 3600, "resource": audience, "token_type": "Bearer"}
        if state.status != 200:
            content = {"error": "invalid_request", "error_description": "AADSTS70021: no such identity"}
        body = json.dumps(content).encode()
        self.send_response(state.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secure(authority, tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite"), authority=authority) as server:
        yield server


@pytest.fixture
def section(secure):
    return {"url": secure.store_config()["url"], "endpoint": secure.endpoint, "ca_file": secure.ca_file}


@pytest.fixture
def issuer(authority, monkeypatch):
    state, identity = SimpleNamespace(asked=[], status=200, lives=[]), authority.issue("entra")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert_file, identity.key_file)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca_file))
    with contextlib.ExitStack() as stack:
        for variable, scheme in (
            ("AZURE_AUTHORITY_HOST", "https"),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http"),
        ):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", free_port()), Issuer))
            server.state = state
            if scheme == "https":
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{server.server_port}")
        yield state


@pytest.fixture
def select(monkeypatch, tmp_path):
    def choose(kind):
        monkeypatch.setenv("AZURE_CLIENT_ID", "client")
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        if kind == "workload":
            (tmp_path / "federated").write_text("hunter2")
            monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "federated"))
        elif kind == "principal":
            monkeypatch.setenv("AZURE_CLIENT_SECRET", "hunter2")

    return choose


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        ("managed", {"path": "/metadata/identity/oauth2/token"}),
        ("workload", {"path": "/tenant/oauth2/v2.0/token", "client_assertion": "hunter2"}),
        ("principal", {"path": "/tenant/oauth2/v2.0/token", "client_secret": "hunter2"}),
    ],
)
async def test_one_token_is_fetched_at_the_first_request_and_reused(
    section, issuer, select, opened, kind, sent
):
    select(kind)
    store = await opened(section)
    assert not issuer.asked
    assert await store.create("a", b"x")
    await store.delete(["a"])
    [asked] = issuer.asked
    assert asked.items() >= (sent | {"client_id": "client"}).items()


@pytest.mark.parametrize("kind", ["managed", "workload", "principal"])
async def test_a_refusal_is_told_from_an_outage_and_no_other_identity_steps_in(
    section, issuer, select, opened, kind, monkeypatch
):
    select(kind)
    store = await opened(section, attempts=1)
    for issuer.status, expected in (400, StoreDenied), (503, StoreUnavailable), (429, StoreUnavailable):
        with pytest.raises(expected, match=f"no token for the .*{kind}") as caught:
            await store.list("")
        assert "hunter2" not in str(caught.value)
    assert len(issuer.asked) == 3
    with monkeypatch.context() as down:
        for variable in ("AZURE_AUTHORITY_HOST", "AZURE_POD_IDENTITY_AUTHORITY_HOST"):
            down.setenv(variable, f"https://127.0.0.1:{free_port()}")
        with pytest.raises(StoreUnavailable, match="did not answer"):
            await store.list("")
    issuer.status = 200
    assert await store.list("") == []


async def test_a_rejected_token_is_replaced(section, issuer, opened):
    issuer.lives = [-60]
    assert await (await opened(section)).list("") == []
    assert len(issuer.asked) == 2


async def test_renewal_reads_the_pods_token_again_and_outlasts_an_outage(
    section, issuer, select, opened, tmp_path, monkeypatch
):
    def pass_time(seconds):
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + seconds)
        monkeypatch.setattr("logkeel.stores.bucket.tokens.time", clock)

    select("workload")
    store = await opened(section)
    await store.put("a", b"x")
    (tmp_path / "federated").write_text("rotated")
    issuer.status = 503
    pass_time(2000)
    assert await store.get("a") == b"x"
    assert issuer.asked[-1]["client_assertion"] == "rotated"
    pass_time(3600)
    (tmp_path / "federated").unlink()
    with pytest.raises(StoreDenied, match="federated: No such file"):
        await store.get("a")


async def test_half_an_identity_is_refused_at_once(section, opened, monkeypatch):
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", "/token")
    with pytest.raises(ConfigError, match="AZURE_TENANT_ID and AZURE_CLIENT_ID"):
        await opened(section)


async def test_a_private_endpoint_is_verified(secure, opened):
    with pytest.raises(StoreError, match=r"not trusted.*store\.ca_file"):
        await (await opened(secure.store_config(), ca_file=None)).list("")
