import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from pydantic import ValidationError

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings, SaslSettings, TlsSettings
from logkeel.errors import ConfigError
from logkeel.kafka.access import PasswordLogin, Security
from tests.support.certificates import STORE_PASSWORD, Authority
from tests.support.machine import ROOT

LOGIN = {"mechanism": "PLAIN", "username": "user", "password": "hunter2"}


def security(**settings):
    return kafka_access(
        KafkaSettings.model_validate({"bootstrap_servers": "a:1"} | settings)
    ).brokers.security()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def client(authority):
    return authority.issue("client")


@pytest.mark.parametrize(
    "written",
    [
        ["a:1", "[::1]:2"],
        "a:1,[::1]:2",
        " a:1 , [::1]:2 , a:1,",
        "a:1 [::1]:2\n",
        '["a:1", "[::1]:2"]',
        "PLAINTEXT://a:1,SASL_SSL://[::1]:2",
        "1@a:1,2@[::1]:2",
        "1@a:1:JEXY6aqzQY-32P5TStzaFg,2@[::1]:2:MvDxzVmcRsaTz33bUuRU6A",
    ],
)
def test_addresses_are_read_in_every_usual_spelling(written):
    access = kafka_access(KafkaSettings(bootstrap_controllers=written))
    assert [(each.host, each.port) for each in access.controllers.addresses] == [("a", 1), ("::1", 2)]
    assert access.brokers is None


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("kafka", "write host:port"),
        (":9092", "write host:port"),
        (9092, "write host:port"),
        ("::1:9092", r"\[::1\]:9092 for IPv6"),
        ("a:1;b:2", "is not an address"),
        ("a:70000", "from 1 to 65535"),
        ("[kafka]:1", "no IPv6 address"),
        ("a..b:1", "empty or overlong"),
        ("user:hunter2@a:1", "no user name or password"),
    ],
)
def test_a_bad_address_is_explained(written, message):
    with pytest.raises(ValidationError, match=message) as failure:
        KafkaSettings(bootstrap_servers=written)
    assert "hunter2" not in str(failure.value)


def test_a_password_is_sent_in_the_clear_only_on_request():
    assert security() == Security()
    assert security(sasl=LOGIN).tls
    assert security(sasl=LOGIN, security_protocol="sasl-plaintext").tls is None


def test_controllers_share_the_security_of_brokers_or_nothing_of_it():
    shared = {"bootstrap_servers": "a:1", "bootstrap_controllers": "a:2", "sasl": LOGIN}
    access = kafka_access(KafkaSettings.model_validate(shared))
    assert access.controllers.security() == access.brokers.security()
    access = kafka_access(KafkaSettings.model_validate(shared | {"controllers": {}}))
    assert access.controllers.security() == Security(section="kafka.controllers")


@pytest.mark.parametrize(
    "content",
    [b" p\xc3\xa4ss ", b" p\xc3\xa4ss \n", b"\xef\xbb\xbf p\xc3\xa4ss \r\n", " päss \r\n".encode("utf-16")],
)
def test_a_secret_file_loses_only_its_line_end(tmp_path, content):
    (tmp_path / "secret").write_bytes(content)
    login = {"mechanism": "scram_sha_256", "username": 7, "password_file": tmp_path / "secret"}
    assert security(sasl=login).login == PasswordLogin(
        mechanism="SCRAM-SHA-256", username="7", password=" päss "
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"\n", "is empty"), (b"a\nb", "several lines"), (b"\xff", "not text")],
)
def test_a_bad_secret_file_is_named_with_its_setting(tmp_path, content, message):
    if content:
        (tmp_path / "secret").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"kafka\.sasl\.password_file: .*secret.*{message}"):
        security(sasl=LOGIN | {"password": None, "password_file": tmp_path / "secret"})


@pytest.mark.parametrize(
    ("login", "message"),
    [
        (LOGIN | {"mechanism": None}, "needs kafka.sasl.mechanism"),
        (LOGIN | {"password": ""}, "PLAIN needs kafka.sasl.password"),
        (LOGIN | {"password_file": "x"}, "only one of password and password_file"),
        ({"mechanism": "OAUTHBEARER"}, "needs kafka.sasl.token_url"),
        ({"token_url": "https://issuer.invalid/token"}, "needs kafka.sasl.client_id"),
        ({"token_url": "https://me:hunter2@issuer.invalid/"}, "no user name or password"),
        ({"extensions": {"auth": "x"}}, "other than 'auth'"),
    ],
)
def test_an_incomplete_login_says_what_is_missing(login, message):
    with pytest.raises((ConfigError, ValidationError), match=message) as failure:
        security(sasl=login)
    assert "hunter2" not in str(failure.value)


def test_no_repr_shows_a_secret(client):
    tls = {"cert_file": client.cert_file, "key_pem": client.key_pem()}
    settings = KafkaSettings.model_validate({"bootstrap_servers": "a:1", "sasl": LOGIN, "tls": tls})
    shown = (
        repr([settings, kafka_access(settings), kafka_access(settings).brokers.security()])
        + settings.model_dump_json()
    )
    assert "hunter2" not in shown
    assert "PRIVATE" not in shown


def test_every_form_of_a_client_certificate_gives_the_same(client, tmp_path):
    certificate, key = client.cert_file.read_text(), client.key_pem()
    both = tmp_path / "both.pem"
    both.write_text(f"Bag Attributes\n{key}{certificate}", encoding="utf-8-sig", newline="\r\n")
    forms = [
        {"cert_file": both},
        {"cert_file": client.keystore(), "key_password": STORE_PASSWORD},
        {"cert_pem": certificate.replace("\n", " "), "key_pem": key.replace("\n", "\\n")},
        {"cert_pem": certificate, "key_pem": client.key_pem("pw"), "key_password": "pw"},
        {
            "cert_pem": certificate,
            "key_pem": client.key_pem("pw", PrivateFormat.TraditionalOpenSSL),
            "key_password": "pw",
        },
        {
            "cert_pem": certificate,
            "key_pem": client.key_pem(None, PrivateFormat.TraditionalOpenSSL),
            "key_password": "unused",
        },
    ]
    expected = security(tls={"cert_file": client.cert_file, "key_file": client.key_file}).tls
    assert expected.certificate.subject == "CN=client"
    assert [security(tls=form).tls for form in forms] == [expected] * len(forms)


def test_an_authority_may_be_in_der(authority, tmp_path):
    (tmp_path / "ca.cer").write_bytes(authority.certificate.public_bytes(Encoding.DER))
    assert (
        security(tls={"ca_file": tmp_path / "ca.cer"}).tls.authorities_pem == authority.ca_file.read_bytes()
    )


def test_bad_certificates_and_keys_are_explained(authority, client):
    certificate, own = client.cert_file.read_text(), {"cert_file": client.cert_file}
    for tls, message in [
        (own, "holds no private key"),
        ({"key_file": client.key_file}, "set kafka.tls.cert_file"),
        (own | {"key_pem": authority.issue("other").key_pem()}, "certificate and key that match"),
        (own | {"key_pem": client.key_pem("pw")}, "encrypted key; set kafka.tls.key_password"),
        (own | {"key_pem": client.key_pem("pw"), "key_password": "x"}, "password does not open"),
        (own | {"key_file": client.key_pem()}, "path of a file, not its content$"),
        (
            {"cert_file": client.keystore(), "key_password": "x"},
            "PKCS#12 store; check kafka.tls.key_password",
        ),
        ({"ca_file": client.key_file}, "holds no certificate"),
        ({"ca_pem": certificate[:200]}, "without its END line"),
        ({"ca_pem": certificate.replace("MII", "!!!", 1)}, "damaged CERTIFICATE"),
        ({"ca_pem": "ca.pem"}, "neither PEM, PKCS#12 nor JKS"),
        ({"ca_file": authority.folder}, "openssl rehash"),
    ]:
        with pytest.raises(ConfigError, match=message):
            security(tls=tls)


def test_a_directory_gives_the_authorities_that_openssl_would_find_in_it(authority, tmp_path):
    second = Authority(tmp_path, "second")
    (tmp_path / "0123abcd.0").symlink_to(authority.ca_file)
    (tmp_path / "0123abcd.1").symlink_to(second.ca_file)
    (tmp_path / "4567abcd.0").symlink_to("removed.pem")
    Authority(tmp_path, "not hashed")
    expected = authority.ca_file.read_bytes() + second.ca_file.read_bytes()
    assert security(tls={"ca_file": tmp_path}).tls.authorities_pem == expected


def test_a_file_that_is_no_keytab_is_named(tmp_path):
    (tmp_path / "keytab").write_text("BQIAAABHAAIAC0VYQU1QTEU=")
    with pytest.raises(ConfigError, match=r"kafka\.sasl\.keytab_file: .* is not a keytab"):
        security(sasl={"keytab_file": tmp_path / "keytab"})


def test_every_setting_is_described_and_documented():
    page = (ROOT / "docs/reference/kafka-access.md").read_text()
    for section in KafkaSettings, TlsSettings, SaslSettings:
        assert [
            name
            for name, field in section.model_fields.items()
            if not field.description or f"`{name}`" not in page
        ] == []


def test_plain_settings_load_no_client_library():
    script = (
        "import sys; from logkeel.config.kafka.settings import KafkaSettings;"
        "from logkeel.config.kafka.access import kafka_access;"
        "kafka_access(KafkaSettings(bootstrap_servers='a:1'));"
        "print(*sorted({'aiokafka', 'kio', 'cryptography', 'aiohttp'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == []
