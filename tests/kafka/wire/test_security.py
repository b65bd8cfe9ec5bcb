"""TLS, logins and ACLs against a real Kafka."""

import asyncio
import base64
import contextlib
import ctypes
import gc
import logging
import os
import shlex
import shutil
import ssl
import sys
import tempfile
from urllib.parse import unquote_plus

import pytest
import uvloop
from aiohttp import web
from kio.schema.metadata.v12 import MetadataRequest, MetadataResponse

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceDenied, SourceUnavailable
from logkeel.kafka.access import Role
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.errors import ConnectionLost
from logkeel.kafka.wire.dialer import Dialer
from tests.support.certificates import STORE_PASSWORD, Authority, java_keystore
from tests.support.kafka.secured import NOBODY, password_of
from tests.support.kafka.topic_capture import eventually

USER = "file-capture"
PATIENT = {"connect_timeout": 120}


def access(settings):
    return kafka_access(KafkaSettings.model_validate(PATIENT | settings))


async def describe(settings):
    async with QuorumClient(access(settings), timeout=120) as quorum:
        return await quorum.describe()


async def principal_of(dialer):
    """Logs in anew, and proves it with a request."""
    with contextlib.closing(await dialer.connect(dialer.addresses[0])) as connection:
        request = MetadataRequest(topics=(), include_topic_authorized_operations=False)
        assert (await connection.send(request, MetadataResponse)).brokers
        return connection.principal


@pytest.fixture
def brokers(secured_kafka):
    return secured_kafka.settings(USER, controllers=False)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@pytest.mark.parametrize("through_broker", [True, False])
async def test_describe_on_the_cluster_is_enough_to_ask_the_quorum(secured_kafka, mechanism, through_broker):
    settings = secured_kafka.settings(USER, mechanism, brokers=through_broker, controllers=not through_broker)
    state = await describe(settings)
    assert (state.leader_id, [voter.id for voter in state.voters]) == (1, [1])
    assert state.cluster_id == (secured_kafka.cluster.cluster_id if through_broker else None)


@pytest.mark.parametrize("memfd", [True, False])
async def test_mutual_tls_leaves_no_key_on_disk(secured_kafka, tmp_path, monkeypatch, memfd):
    # With memfd no temporary directory is needed at all, as under a read-only root.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent" if memfd else tmp_path))
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    elif sys.platform != "linux":
        pytest.skip("only Linux has memfd")
    elif not hasattr(os, "memfd_create"):  # conda-forge's Python is built for a C library without it
        create = ctypes.CDLL(None).memfd_create
        monkeypatch.setattr(os, "memfd_create", lambda name: create(name.encode(), 0), raising=False)
    assert (await describe(secured_kafka.mutual_tls_settings(USER))).leader_id == 1
    assert not list(tmp_path.iterdir())


async def test_controllers_take_other_credentials_than_brokers(secured_kafka):
    settings = secured_kafka.settings("topic-capture") | {
        "bootstrap_controllers": secured_kafka.node.address("CMTLS"),
        "controllers": secured_kafka.mutual_tls_settings(USER, brokers=False, controllers=False),
    }
    assert (await describe(settings)).cluster_id is None
    assert await principal_of(Dialer(access(settings), Role.BROKER)) == "User:topic-capture"


async def test_a_properties_file_with_stores_from_keytool_works(secured_kafka, tmp_path):
    path = tmp_path / "client.properties"
    path.write_text(
        f"bootstrap.servers={secured_kafka.node.address('MTLS')}\n"
        "security.protocol=SSL\n"
        f"ssl.truststore.location={secured_kafka.authority.java_truststore()}\n"
        f"ssl.truststore.password={STORE_PASSWORD}\n"
        f"ssl.keystore.location={java_keystore(secured_kafka.identity(USER))}\n"
        f"ssl.keystore.password={STORE_PASSWORD}\n"
    )
    assert (await describe({"properties_file": path})).leader_id == 1


async def test_the_printed_acl_command_cures_a_denial_for_a_properties_file_that_java_reads_too(
    secured_kafka, kafka_dist, tmp_path
):
    secured_kafka.set_passwords({"new user": 'a "quoted" \\ secret;'})
    path = tmp_path / "client.properties"
    authority = secured_kafka.authority.ca_file.read_text().strip().replace("\n", " \\\n    ")
    path.write_text(
        "security.protocol = SASL_SSL \nsasl.mechanism: SCRAM-SHA-512\n"
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n"
        '    username=\'new user\' \\\n    password="a \\\\"quoted\\\\" \\\\\\\\ secret;";\n'
        f"ssl.truststore.type=PEM\nssl.truststore.certificates={authority}\n",
        newline="\r\n",
    )
    broker = secured_kafka.node.address("SASL")
    settings = {"bootstrap_servers": broker, "properties_file": path}
    with pytest.raises(SourceDenied, match="CLUSTER_AUTHORIZATION_FAILED") as denial:
        await describe(settings)

    (tmp_path / "admin.properties").touch()
    blanks = {"BROKER": secured_kafka.node.address(), "admin.properties": tmp_path / "admin.properties"}
    words = shlex.split(str(denial.value).partition("kafka-acls.sh ")[2])
    kafka_dist.run("org.apache.kafka.tools.AclCommand", *(blanks.get(word, word) for word in words))
    secured_kafka.cluster.wait_applied()
    java = ["--bootstrap-server", broker, "--command-config", path, "describe", "--status"]
    assert "LeaderId" in kafka_dist.run("org.apache.kafka.tools.MetadataQuorumCommand", *java).stdout
    assert (await describe(settings)).leader_id == 1


def _sasl(**changes):
    return lambda kafka, base: base | {"sasl": base["sasl"] | changes}


def _at(listener, key="bootstrap_servers", **changes):
    return lambda kafka, base: base | {"bootstrap_servers": None, key: kafka.node.address(listener)} | changes


def _by_name(kafka, base):
    return base | {"bootstrap_servers": f"localhost:{kafka.node.ports['SASL']}"}


def _other_authority(kafka, base):
    return base | {"tls": {"ca_file": Authority(kafka.authority.folder, "other").ca_file}}


def _expired_client(kafka, base):
    settings = kafka.mutual_tls_settings(USER, controllers=False)
    old = kafka.authority.issue("old", expired=True)
    return settings | {"tls": settings["tls"] | {"cert_file": old.cert_file, "key_file": old.key_file}}


MISTAKES = {
    "wrong SCRAM password": (
        _sasl(password="guess"),
        "rejected the SCRAM-SHA-512 login of user 'file-capture'",
    ),
    "wrong PLAIN password": (_sasl(mechanism="PLAIN", password="guess"), "rejected the PLAIN login"),
    "mechanism not offered": (
        lambda kafka, base: _at("BRIEF", security_protocol="SASL_PLAINTEXT")(
            kafka, kafka.settings(USER, "PLAIN", controllers=False)
        ),
        "set kafka.sasl.mechanism to one of: SCRAM-SHA-512$",
    ),
    "untrusted certificate": (_other_authority, "not trusted .* set kafka.tls.ca_file"),
    "other host name": (_by_name, "not made out to localhost"),
    "plaintext to TLS": (_at("TLS", security_protocol="PLAINTEXT"), "expects TLS; set .* to SSL"),
    "TLS to plaintext": (_at("BRIEF"), "does not speak TLS; set .* to SASL_PLAINTEXT"),
    "login where none is taken": (_at("TLS"), "takes no SASL login"),
    "no login": (
        _at("SASL", security_protocol="SSL"),
        "wants a SASL login; set .* to SASL_SSL.*SCRAM-SHA-256",
    ),
    "no client certificate": (_at("MTLS", security_protocol="SSL"), "set kafka.tls.cert_file"),
    "expired client certificate": (_expired_client, "client certificate CN=old has not expired"),
    "controller as broker": (
        _at("CSASL"),
        "is a controller listener; move it .* to kafka.bootstrap_controllers",
    ),
    "broker as controller": (_at("SASL", "bootstrap_controllers"), "is a broker listener; move it"),
    "no ACL at a controller": (
        lambda kafka, base: kafka.settings(NOBODY, brokers=False),
        "--allow-principal User:nobody --operation Describe --cluster$",
    ),
    "no ACL for a certificate": (
        lambda kafka, base: kafka.mutual_tls_settings(NOBODY),
        "--allow-principal User:CN=nobody ",
    ),
}


@pytest.fixture(scope="module")
def no_garbage():
    """asyncio logs an abandoned task when it is collected, which may be long after the test that left it."""
    gc.collect()


@pytest.mark.usefixtures("no_garbage")
@pytest.mark.parametrize("loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_gets_one_message_with_the_fix(secured_kafka, brokers, mistake, loop, caplog):
    change, message = MISTAKES[mistake]
    # The alert that refuses a client certificate can be overtaken by the hang-up.
    expected = (SourceDenied, SourceUnavailable) if "client certificate" in mistake else SourceDenied
    with asyncio.Runner(loop_factory=loop) as runner, pytest.raises(expected, match=message) as failure:
        runner.run(describe(change(secured_kafka, brokers)))
    assert "guess" not in str(failure.value)
    assert "\n" not in str(failure.value)
    warned = {record.name for record in caplog.records if record.levelno >= logging.WARNING}
    assert not [name for name in warned if not name.startswith("aiokafka")]  # commands silence that one


async def test_the_host_name_check_can_be_turned_off(secured_kafka, brokers):
    settings = _by_name(secured_kafka, brokers) | {"tls": brokers["tls"] | {"verify_hostname": False}}
    assert (await describe(settings)).leader_id == 1


async def test_debug_logs_hold_no_password(secured_kafka, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "aiokafka")  # a command that ran in this process has silenced it
    await describe(secured_kafka.settings(USER, "PLAIN"))
    assert "Request to" in caplog.text
    assert "pass=word" not in caplog.text


async def test_a_rotated_password_file_is_picked_up_by_a_client_that_was_denied(brokers, tmp_path):
    path = tmp_path / "password"
    path.write_text("outdated\n")
    settings = brokers | {"sasl": brokers["sasl"] | {"password": None, "password_file": path}}
    async with QuorumClient(access(settings), timeout=120) as quorum:
        with pytest.raises(SourceDenied):
            await quorum.describe()
        path.write_text(password_of(USER) + "\n")

        async def described():
            with contextlib.suppress(SourceDenied):
                return await quorum.describe()

        state = await eventually(described, "the new password to be used")
    assert state.leader_id == 1


async def test_a_rotated_certificate_is_picked_up_once_its_key_has_followed(secured_kafka, tmp_path):
    old, new = secured_kafka.identity(NOBODY), secured_kafka.identity(USER)
    files = {name: shutil.copy(getattr(old, name), tmp_path) for name in ("cert_file", "key_file")}
    settings = secured_kafka.mutual_tls_settings(NOBODY)
    dialer = Dialer(access(settings | {"tls": settings["tls"] | files}), Role.BROKER)
    assert await principal_of(dialer) == "User:CN=nobody"
    shutil.copy(new.cert_file, files["cert_file"])
    with pytest.raises(SourceDenied, match="certificate and key that match"):
        await principal_of(dialer)
    shutil.copy(new.key_file, files["key_file"])
    assert await principal_of(dialer) == f"User:CN={USER}"


async def test_a_connection_is_replaced_before_the_server_ends_its_session(secured_kafka, brokers):
    settings = _at("BRIEF", security_protocol="SASL_PLAINTEXT")(secured_kafka, brokers)
    request = MetadataRequest(topics=(), include_topic_authorized_operations=False)
    dialer = Dialer(access(settings), Role.BROKER)
    async with Cluster(access(settings)) as cluster:
        first = await retrying(lambda: cluster.broker(1))
        kept = await retrying(lambda: dialer.connect(dialer.addresses[0]))

        async def session_is_over():
            try:
                await kept.send(request, MetadataResponse)
            except ConnectionLost:
                return True

        await eventually(session_is_over, "the server to end the later session")
        second = await cluster.broker(1)
        assert second is not first
        assert (await second.send(request, MetadataResponse)).brokers


class TokenEndpoint:
    def __init__(self, kafka):
        self.kafka = kafka
        self.client = ("backup", "s3cret+/=")
        self.decodes = False
        self.grant = {"expires_in": 600}
        self.audience = "kafka"
        self.status = 200
        self.forms = []

    async def handle(self, request):
        name, _, secret = base64.b64decode(request.headers["Authorization"][6:]).decode().partition(":")
        if (name, unquote_plus(secret) if self.decodes else secret) != self.client:
            return web.json_response({"error": "invalid_client"}, status=401)
        self.forms.append(dict(await request.post()))
        token = self.kafka.token(USER, audience=self.audience)
        return web.json_response({"access_token": token} | self.grant, status=self.status)

    def settings(self, **changes):
        login = {
            "token_url": self.url,
            "client_id": "backup",
            "client_secret": self.client[1],
            "scope": "read",
        }
        login["token_ca_file"] = self.kafka.authority.ca_file
        return self.kafka.settings(USER, controllers=False) | {"sasl": login | changes}


@pytest.fixture
async def issuer(secured_kafka):
    endpoint, identity = TokenEndpoint(secured_kafka), secured_kafka.identity("issuer")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert_file, identity.key_file)
    app = web.Application()
    app.router.add_post("/token", endpoint.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    endpoint.url = f"https://127.0.0.1:{runner.addresses[0][1]}/token"
    yield endpoint
    await runner.cleanup()


@pytest.mark.parametrize("decodes", [False, True])
async def test_client_credentials_give_a_token_that_kafka_accepts(issuer, decodes):
    issuer.decodes = decodes
    assert (await describe(issuer.settings(extensions={"logicalCluster": "one"}))).leader_id == 1
    assert issuer.forms == [{"grant_type": "client_credentials", "scope": "read"}]


@pytest.mark.parametrize(("lifetime", "requests"), [(600, 1), (0, 2)])
async def test_a_token_is_reused_only_while_it_is_fresh(issuer, lifetime, requests):
    issuer.grant = {"expires_in": lifetime}
    dialer = Dialer(access(issuer.settings()), Role.BROKER)
    assert [await principal_of(dialer), await principal_of(dialer)] == [f"User:{USER}"] * 2
    assert len(issuer.forms) == requests


async def test_a_rejected_token_is_reported_and_not_used_again(issuer):
    issuer.audience = "another service"
    dialer = Dialer(access(issuer.settings()), Role.BROKER)
    with pytest.raises(SourceDenied, match=r"rejected the OAUTHBEARER token.*invalid_token"):
        await principal_of(dialer)
    issuer.audience = "kafka"
    assert await principal_of(dialer) == f"User:{USER}"


async def test_trouble_at_the_token_endpoint_names_the_setting(issuer):
    for changes, message in [
        ({"client_secret": "guess"}, r"invalid_client\); check client_id"),
        ({"token_ca_file": None}, "set kafka.sasl.token_ca_file"),
        ({"token_url": issuer.url + "s"}, "HTTP 404 with no access_token; check kafka.sasl.token_url"),
    ]:
        with pytest.raises(SourceDenied, match=message):
            await describe(issuer.settings(**changes))
    issuer.status = 503
    with pytest.raises(SourceUnavailable, match="HTTP 503"):
        await describe(issuer.settings())


async def test_a_rotated_token_file_is_picked_up(secured_kafka, brokers, tmp_path):
    path = tmp_path / "token"
    path.write_text(secured_kafka.token(NOBODY))
    dialer = Dialer(access(brokers | {"sasl": {"token_file": path}}), Role.BROKER)
    assert await principal_of(dialer) == "User:nobody"
    path.write_text(secured_kafka.token(USER) + "\n")
    assert await principal_of(dialer) == f"User:{USER}"
