"""GSSAPI against MIT's KDC and a real Kafka."""

import contextlib
import sys
import time

import pytest
from confluent_kafka import admin as a
from kio.schema.metadata.v12 import MetadataRequest, MetadataResponse

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceDenied, SourceUnavailable
from logkeel.kafka.access import Role
from logkeel.kafka.wire.dialer import Dialer
from tests.support.certificates import STORE_PASSWORD, Authority
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import results
from tests.support.kafka.client_files import verdict_of_logkeel, verdicts_of_java
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, Cluster
from tests.support.kafka.topic_capture import capture_config, produce, stored
from tests.support.kerberos import REALM, Kdc, gssapi_folder

MODULE = "com.sun.security.auth.module.Krb5LoginModule required"
SERVICES = {"KRB": "kafka", "KRBTLS": "kafka", "BRIEF": "kafka", "REKEYED": "rekeyed"}
TICKET_LIFE = 4


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    folder = gssapi_folder()
    with Kdc(tmp_path_factory.mktemp("kdc")) as server, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", folder)
        patch.setenv("KRB5_CONFIG", str(server.config))
        for name in "KRB5CCNAME", "KRB5_CLIENT_KTNAME":
            patch.delenv(name, raising=False)
        yield server


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def kafka(kdc, authority, kafka_dist, tmp_path_factory):
    keytabs = {service: kdc.add(f"{service}/localhost") for service in set(SERVICES.values())}
    properties = {
        "super.users": "User:ANONYMOUS;User:backup;User:brief",
        "sasl.kerberos.service.name": "kafka",
        "listener.name.rekeyed.sasl.kerberos.service.name": "rekeyed",
        "listener.name.brief.connections.max.reauth.ms": 2000,
        "connection.failed.authentication.delay.ms": 0,
        "ssl.keystore.location": authority.issue("server", ["localhost"]).keystore(),
        "ssl.keystore.password": STORE_PASSWORD,
    }
    for listener, service in SERVICES.items():
        properties[f"listener.name.{listener.lower()}.gssapi.sasl.jaas.config"] = (
            f'{MODULE} isInitiator=false useKeyTab=true storeKey=true keyTab="{keytabs[service]}" '
            f'principal="{service}/localhost@{REALM}";'
        )
    cluster = Cluster(
        kafka_dist,
        tmp_path_factory.mktemp("kafka"),
        combined=1,
        listeners=dict.fromkeys(SERVICES, "SASL_PLAINTEXT") | {"KRBTLS": "SASL_SSL"},
        properties=AUTHORIZER | NEVER_FENCED | properties,
    )
    node = cluster.node(1)
    node.jvm_flags.append(f"-Djava.security.krb5.conf={kdc.config}")
    named = [f"{name}://{address(cluster, name)}" for name in SERVICES]
    node.properties["advertised.listeners"] = ",".join([f"PLAINTEXT://{node.address()}", *named])
    with cluster:
        yield cluster


@pytest.fixture(scope="module")
def keytab(kdc):
    return kdc.add("backup/sidecar")


def address(kafka, listener):
    return f"localhost:{kafka.node(1).ports[listener]}"


def section(kafka, listener="KRB", **sasl):
    return {
        "bootstrap_servers": address(kafka, listener),
        "security_protocol": "SASL_PLAINTEXT",
        "connect_timeout": 120,
        "sasl": {"mechanism": "GSSAPI"} | sasl,
    }


async def log_in(settings):
    """Returns the principal, once a request has been answered."""
    dialer = Dialer(kafka_access(KafkaSettings.model_validate(settings)), Role.BROKER)
    with contextlib.closing(await dialer.connect(dialer.addresses[0])) as connection:
        request = MetadataRequest(topics=(), include_topic_authorized_operations=False)
        assert (await connection.send(request, MetadataResponse)).brokers
        return connection.principal


async def test_client_files_that_java_accepts_work(kafka, kafka_dist, kdc, keytab, authority, tmp_path):
    kdc.kinit("backup/sidecar", keytab, tmp_path / "cache")
    plain = f"bootstrap.servers={address(kafka, 'KRB')}\nsecurity.protocol=SASL_PLAINTEXT\n"
    secure = f"bootstrap.servers={address(kafka, 'KRBTLS')}\nsecurity.protocol=SASL_SSL\n"
    secure += f"ssl.truststore.type=PEM\nssl.truststore.location={authority.ca_file}\n"
    own = f'useKeyTab=true storeKey=true keyTab="{keytab}" principal="backup/sidecar@{REALM}"'
    texts = [
        f"{secure}sasl.mechanism=GSSAPI\nsasl.kerberos.service.name=kafka\nsasl.jaas.config={MODULE} {own};",
        f"{plain}sasl.jaas.config={MODULE} serviceName=kafka {own.replace(f'@{REALM}', '')};",
        f"{plain}sasl.jaas.config={MODULE} serviceName=kafka useTicketCache=true "
        f'ticketCache="{tmp_path}/cache";',
    ]
    paths = [tmp_path / f"{number}.properties" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    assert verdicts_of_java(kafka_dist, paths, [f"-Djava.security.krb5.conf={kdc.config}"]) == ["ok"] * 3
    assert [await verdict_of_logkeel(path) for path in paths] == ["ok"] * 3


async def test_a_keytab_alone_is_enough_and_leaves_no_ticket_on_disk(kafka, kdc):
    settings = section(kafka) | {"sasl": {"keytab_file": kdc.add("thrifty")}}
    assert [await log_in(settings), await log_in(settings)] == ["User:thrifty"] * 2
    assert kdc.logins_of("thrifty") == 1
    assert not list(kdc.folder.glob("*.ccache"))


async def test_without_a_keytab_the_users_tickets_serve(kafka, kdc, keytab, tmp_path, monkeypatch):
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "cache"))
    with pytest.raises(SourceDenied, match=r"set kafka\.sasl\.keytab_file, or run kinit"):
        await log_in(section(kafka))
    kdc.kinit("backup/sidecar", keytab, tmp_path / "cache")
    assert await log_in(section(kafka)) == "User:backup"


async def test_a_daemon_outlives_its_ticket(kafka, kdc, daemon_factory, tmp_path):
    topic, store = kafka.create_topic(), tmp_path / "store"
    login = section(kafka, "BRIEF", keytab_file=kdc.add("brief", f"{TICKET_LIFE} seconds"))
    daemon = daemon_factory(capture_config(login, store, [topic]))
    produce(kafka.bootstrap_servers, topic, [(b"key", b"before")])
    daemon.wait_synced(f"topics/{topic}")
    logins = kdc.logins_of("brief")

    time.sleep(TICKET_LIFE + 1)  # the listener ends every session sooner than that
    produce(kafka.bootstrap_servers, topic, [(b"key", b"after")])
    daemon.wait_synced(f"topics/{topic}")
    assert daemon.terminate() == 0
    assert kdc.logins_of("brief") > logins
    assert [record[-1] for record in await stored(store, topic)] == [b"before", b"after"]


async def test_a_replaced_keytab_is_picked_up(kafka, kdc, tmp_path):
    path = tmp_path / "keytab"
    path.write_bytes(kdc.add("rotated").read_bytes())
    current = kdc.new_key("rotated")
    with pytest.raises(SourceDenied, match="holds the current key"):
        await log_in(section(kafka, keytab_file=path))
    path.write_bytes(current.read_bytes())
    assert await log_in(section(kafka, keytab_file=path)) == "User:rotated"
    path.write_bytes(kdc.add("successor").read_bytes())
    assert await log_in(section(kafka, keytab_file=path)) == "User:successor"


async def test_a_ticket_for_a_brokers_old_key_is_given_up(kafka, kdc):
    settings = section(kafka, "REKEYED", keytab_file=kdc.add("steady"), service_name="rekeyed")
    assert await log_in(settings) == "User:steady"
    kdc.new_key("rekeyed/localhost")
    with pytest.raises(SourceDenied, match="rejected the Kerberos ticket"):
        await log_in(settings)
    assert await log_in(settings) == "User:steady"


@pytest.mark.long
async def test_tickets_are_still_replaced_after_a_rejection(kafka, kdc):
    settings = section(
        kafka, "REKEYED", keytab_file=kdc.add("rejected", "20 seconds"), service_name="rekeyed"
    )
    await log_in(settings)
    kdc.new_key("rekeyed/localhost")
    with contextlib.suppress(SourceDenied):
        await log_in(settings)
    time.sleep(21)
    assert await log_in(settings) == "User:rejected"


async def test_the_host_name_is_tried_as_written_if_kerberos_makes_another_of_it(kafka, kdc, monkeypatch):
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.client_config("qualifying.conf", domain="corp.invalid")))
    assert await log_in(section(kafka, keytab_file=kdc.add("literal"))) == "User:literal"


async def test_the_acl_that_a_denial_names_cures_it(kafka, kdc, tmp_path):
    path = tmp_path / "librdkafka.conf"
    path.write_text(
        f"metadata.broker.list={address(kafka, 'KRB')}\nsecurity.protocol=sasl_plaintext\n"
        f"sasl.kerberos.keytab={kdc.add('newcomer/host')}\nsasl.kerberos.principal=newcomer/host\n"
    )
    assert "--allow-principal User:newcomer --operation Describe --cluster" in await verdict_of_logkeel(path)
    resource = (a.ResourceType.BROKER, "kafka-cluster", a.ResourcePatternType.LITERAL)
    grant = a.AclBinding(*resource, "User:newcomer", "*", a.AclOperation.DESCRIBE, a.AclPermissionType.ALLOW)
    results(kafka.admin().create_acls([grant]))
    kafka.wait_applied()
    assert await verdict_of_logkeel(path) == "ok"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"service_name": "kafak"}, r"kafak/localhost.*check kafka\.sasl\.service_name"),
        ({"principal": "stranger"}, r"stranger.*kafka\.sasl\.principal"),
    ],
)
async def test_a_mistake_is_named_with_its_setting(kafka, keytab, mistake, message):
    with pytest.raises(SourceDenied, match=message):
        await log_in(section(kafka, keytab_file=keytab, **mistake))


async def test_without_the_kdc_a_held_ticket_serves_and_a_new_login_waits(kafka, kdc, keytab, monkeypatch):
    await log_in(section(kafka, keytab_file=keytab))
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.client_config("lost.conf", reachable=False)))
    assert await log_in(section(kafka, keytab_file=keytab)) == "User:backup"
    with pytest.raises(SourceUnavailable, match="check the KDC"):
        await log_in(section(kafka, keytab_file=kdc.add("latecomer")))


async def test_without_the_extra_the_message_says_how_to_get_it(kafka, keytab, monkeypatch):
    monkeypatch.setitem(sys.modules, "gssapi", None)
    with pytest.raises(SourceDenied, match=r"pip install '\.\[kerberos\]'"):
        await log_in(section(kafka, keytab_file=keytab))


def test_doctor_logs_in_and_warns_of_an_open_keytab_but_not_of_a_password_in_the_clear(
    kafka, keytab, tmp_path
):
    path = tmp_path / "keytab"
    path.write_bytes(keytab.read_bytes())
    path.chmod(0o644)
    config = capture_config(section(kafka, keytab_file=path), tmp_path / "store")
    report = logkeel(
        "doctor", "--json", "--config", write_config(tmp_path / "config.yaml", config), status=None
    )
    outcomes = {(check["name"], check["outcome"]) for check in report.json["checks"]}
    assert {("cluster.brokers", "ok"), ("files.secrets", "warning")} <= outcomes
    assert ("config.kafka", "warning") not in outcomes
