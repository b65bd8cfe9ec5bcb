from pathlib import Path
from unittest.mock import ANY

import pytest

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import ConfigError
from logkeel.kafka.access import KerberosLogin, MskLogin, OAuthLogin, PasswordLogin, Security, Tls, TokenLogin
from tests.support.certificates import STORE_PASSWORD, Authority

MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required"
CLEAN = f"""\
bootstrap.servers=a:1,b:2
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config={MODULE} username="user" password="hunter2 é";
acks=all
"""
LOGIN = PasswordLogin(mechanism="SCRAM-SHA-512", username="user", password="hunter2 é")
OAUTH = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
URL = "https://issuer.invalid/token"


@pytest.fixture(autouse=True)
def _in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def access(text, **settings):
    Path("client.properties").write_bytes(text if isinstance(text, bytes) else text.encode())
    return kafka_access(KafkaSettings.model_validate({"properties_file": "client.properties"} | settings))


def security(text, **settings):
    return access(text, bootstrap_servers="a:1", **settings).brokers.security()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace("=", " = ").replace(",", " , "),
        CLEAN.replace(" username", " \\\r\n    username").replace(" password", " \\\n\tpassword"),
        CLEAN.replace('"', "'"),
        CLEAN.replace('"user"', "user").replace(";", " ;"),
        CLEAN.replace("SASL_SSL", "sasl_ssl").replace("é", "\\u00e9"),
        "! old\nsecurity.protocol=PLAINTEXT\n# sasl.mechanism=PLAIN \\\n" + CLEAN,
    ],
)
def test_a_file_gives_the_same_however_it_was_saved(saved):
    brokers = access(saved).brokers
    assert list(map(str, brokers.addresses)) == ["a:1", "b:2"]
    assert brokers.security() == Security(tls=Tls(), login=LOGIN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SASL_SSL", "SASL_TLS", r"security.protocol \(client.properties, line 2\): .*'SASL_SSL'"),
        ("SASL_SSL", "SASL_SSL # prod", "line 2.*a comment after the value"),
        ("SASL_SSL", '"SASL_SSL"', "line 2.*quotes"),
        ("security.protocol", "Security.Protocol", "line 2: write the key .* as security.protocol"),
        ("security.protocol", "\ufeffsecurity.protocol", "line 2: write the key"),
        ("security.protocol=", "security.protocol\xa0=", "line 2: write the key"),
        ("b:2", "b", "line 1.*'b' is not an address"),
        ("SCRAM-SHA-512", "GSSAPI", "line 4.*'ScramLoginModule' needs sasl.mechanism"),
        ("SCRAM-SHA-512", "SCRAM", "line 3.*'SCRAM-SHA-512'"),
        (" password", " // password", "line 4.*semicolon is inside a comment"),
        (";", "", "line 4.*semicolon"),
        (" password", "\n password", "line 4.*end this one with a backslash"),
        (" password", " \\ \n password", "line 4.*backslash and nothing after it"),
        ('"hunter2 é"', "“hunter2 é”", "line 4.*option 2 .* straight quotes"),
        ('é";', "é;", "line 4.*option 2"),
        (";", "; # prod", "line 4.*after the semicolon"),
        (" required", "", "line 4.*`required`"),
        (";", " tokenauth=true;", "line 4.*delegation token"),
        ("acks=all", "ssl.truststore.location=absent.p12", "line 5.*cannot read absent.p12"),
        ("acks=all", "ssl.truststore.location=C:\\temp\\ca.p12", "line 5.*backslash"),
        ("acks=all", "ssl.endpoint.identification.algorithm=false", "line 5.*write https"),
        ("acks=all", "a=\\user", "client.properties, line 5"),
        ("sasl.mechanism=SCRAM-SHA-512", "", "needs sasl.mechanism in client.properties"),
        (CLEAN, "node.id=1", "no Kafka client setting"),
        (CLEAN, "", "no Kafka client setting"),
    ],
)
def test_a_mistake_is_named_by_line_and_cause(old, new, message):
    with pytest.raises(ConfigError, match=message) as failure:
        access(CLEAN.replace(old, new))
    assert "hunter2" not in str(failure.value)


def test_explicit_settings_win_one_by_one():
    Path("password").write_text("newer\n")
    brokers = access(CLEAN, bootstrap_servers="c:3", sasl={"password_file": "password"}).brokers
    assert list(map(str, brokers.addresses)) == ["c:3"]
    assert (brokers.security().login.username, brokers.security().login.password) == ("user", "newer")
    assert security(CLEAN, security_protocol="PLAINTEXT") == Security()


def test_an_overridden_value_need_not_be_usable():
    text = "bootstrap.servers=${BROKERS}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=GSSAPI\n"
    text += "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true;"
    login = {"mechanism": LOGIN.mechanism, "username": LOGIN.username, "password": LOGIN.password}
    assert security(text, sasl=login).login == LOGIN


def test_a_login_added_to_a_plaintext_file_is_not_sent_in_the_clear():
    login = {"mechanism": "PLAIN", "username": "user", "password": "hunter2"}
    added = security("security.protocol=PLAINTEXT", sasl=login)
    assert (added.tls, added.login.username) == (Tls(), "user")
    assert security(CLEAN.replace("SASL_SSL", "SASL_PLAINTEXT"), sasl=login).tls is None


@pytest.mark.parametrize("stray", ["", "SECURITY_PROTOCOL=PLAINTEXT", "ssl.truststore.location=gone"])
def test_a_file_with_no_protocol_means_plaintext_and_sends_no_password(stray):
    assert security(CLEAN.replace("security.protocol=SASL_SSL", stray)) == Security()


def test_own_keys_keep_tls_for_a_file_with_no_protocol():
    text = CLEAN.replace("security.protocol=SASL_SSL", "")
    assert security(text, sasl={"username": "user"}) == Security(tls=Tls(), login=LOGIN)
    assert security(text, security_protocol="SASL_SSL") == Security(tls=Tls(), login=LOGIN)
    assert security(text, tls={"verify_hostname": True}) == Security(tls=Tls())


def test_a_schema_registrys_file_gives_its_kafka_client_and_not_its_listener():
    text = (
        "listeners=https://0.0.0.0:8081\nssl.keystore.location=rest.jks\nssl.truststore.location=rest.jks\n"
    )
    text += "".join(f"kafkastore.{line}\n" for line in CLEAN.splitlines())
    brokers = access(text.replace("a:1,b:2", "PLAINTEXT://a:9, SASL_SSL://a:1,b:2")).brokers
    assert list(map(str, brokers.addresses)) == ["a:1", "b:2"]
    assert brokers.security() == Security(tls=Tls(), login=LOGIN)
    with pytest.raises(ConfigError, match=r"kafkastore\.sasl\.jaas\.config \(client.properties, line 7\)"):
        access(text.replace(";", ""))
    assert security(f"{CLEAN}kafkastore.security.protocol=PLAINTEXT").login == LOGIN


def test_a_librdkafka_file_gives_the_same():
    text = "metadata.broker.list=a:1,b:2\nsecurity.protocol=sasl_ssl\nssl.ca.location=probe\n"
    text += f"sasl.mechanisms=SCRAM-SHA-512\nsasl.username=user\nsasl.password={LOGIN.password}\n"
    brokers = access(text).brokers
    assert (brokers.addresses, brokers.security()) == (access(CLEAN).brokers.addresses, security(CLEAN))


def test_an_own_keytab_completes_a_file_whose_login_java_finds_elsewhere():
    Path("keytab").write_bytes(b"\x05\x02")
    text = "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=broker\n"
    assert security(text).login == KerberosLogin(service="broker", keytab_digest=ANY)
    expected = KerberosLogin(service="broker", keytab=Path("keytab"), keytab_digest=ANY)
    assert security(text, sasl={"keytab_file": "keytab"}) == Security(login=expected)


def test_an_own_key_password_opens_the_files_keystore(tmp_path):
    store = Authority(tmp_path).issue("client").keystore()
    text = f"security.protocol=SSL\nssl.keystore.location={store}\nssl.keystore.password=PLACEHOLDER"
    assert security(text, tls={"key_password": STORE_PASSWORD}).tls.certificate.subject == "CN=client"


def test_a_changed_file_is_read_again():
    brokers = access(CLEAN).brokers
    Path("client.properties").write_text(CLEAN.replace("hunter2 é", "newer"))
    assert brokers.security().login.password == "newer"


def test_controllers_may_have_a_file_of_their_own():
    Path("controller.properties").write_text("bootstrap.controllers=c:3\nsecurity.protocol=SSL")
    controllers = access(CLEAN, controllers={"properties_file": "controller.properties"}).controllers
    assert list(map(str, controllers.addresses)) == ["c:3"]
    assert controllers.security() == Security(tls=Tls(), section="kafka.controllers")


def test_pem_text_pem_files_and_stores_give_the_same(tmp_path):
    authority = Authority(tmp_path)
    client = authority.issue("client")
    Path("both.pem").write_text(client.key_pem("pw") + client.cert_file.read_text())

    def inline(text):
        return text.strip().replace("\n", "\\\n  ")

    trust = f"ssl.truststore.location={authority.ca_file}\n"
    files = [
        f"ssl.truststore.certificates={inline(authority.ca_file.read_text())}\n"
        f"ssl.keystore.certificate.chain={inline(client.cert_file.read_text())}\n"
        f"ssl.keystore.key={inline(client.key_pem())}\n",
        f"{trust}ssl.keystore.type=PEM\nssl.keystore.location=both.pem\nssl.key.password=pw\n",
        f"{trust}ssl.keystore.location={client.keystore()}\nssl.keystore.password={STORE_PASSWORD}\n",
        f"ssl.ca.pem={inline(authority.ca_file.read_text())}\nssl.key.pem={inline(client.key_pem())}\n"
        f"ssl.certificate.pem={inline(client.cert_file.read_text())}\n",
        f"ssl.ca.location={authority.ca_file}\nssl.certificate.location={client.cert_file}\n"
        f"ssl.key.location={client.key_file}\n",
    ]
    tls = {"ca_file": authority.ca_file, "cert_file": client.cert_file, "key_file": client.key_file}
    assert {security(f"security.protocol=SSL\n{text}") for text in files} == {
        security("security.protocol=SSL", tls=tls)
    }


@pytest.mark.parametrize(("value", "verified"), [("", False), (" ", False), ("HTTPS", True)])
def test_an_empty_algorithm_turns_the_host_name_check_off(value, verified):
    assert security(f"{CLEAN}ssl.endpoint.identification.algorithm={value}").tls.verify_hostname is verified


@pytest.mark.parametrize(
    "text",
    [
        f"sasl.oauthbearer.token.endpoint.url={URL}\n"
        'sasl.jaas.config=x.OAuthBearerLoginModule required clientId="id" clientSecret="s" '
        'scope="read" extension_pool="7";',
        f"sasl.oauthbearer.token.endpoint.url={URL}\nsasl.oauthbearer.scope=read\n"
        "sasl.oauthbearer.client.credentials.client.id=id\nsasl.oauthbearer.client.credentials.client.secret=s\n"
        'sasl.jaas.config=x.OAuthBearerLoginModule required extension_pool="7";',
        f'sasl.jaas.config=x.OAuthBearerLoginModule required oauth.token.endpoint.uri="{URL}" '
        'oauth.client.id="id" oauth.client.secret="s" oauth.scope="read" extension_pool="7";',
    ],
)
def test_client_credentials_are_read_in_each_dialect(text):
    expected = OAuthLogin(
        token_url=URL, client_id="id", client_secret="s", scope="read", extensions=(("pool", "7"),)
    )
    assert security(OAUTH + text).login == expected


def test_a_file_url_names_a_token(tmp_path):
    Path("token").write_text("abc\n")
    text = f"{OAUTH}sasl.oauthbearer.token.endpoint.url={(tmp_path / 'token').as_uri()}"
    assert security(text).login == TokenLogin(token="abc")


@pytest.mark.parametrize("mechanism", ["AWS_MSK_IAM", "OAUTHBEARER"])
def test_msk_is_known_by_its_callback_handler(mechanism):
    text = (
        f"security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n"
        'sasl.jaas.config=x.IAMLoginModule required awsProfileName="backup";\n'
        "sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
    )
    assert security(text).login == MskLogin(profile="backup")


@pytest.mark.parametrize(
    ("provider", "reference"), [("File", "secrets:pw"), ("Directory", ".:pw"), ("EnvVar", "KAFKA_PW")]
)
def test_references_to_config_providers_are_resolved(monkeypatch, provider, reference):
    Path("secrets").write_text(f"pw={LOGIN.password}\n", encoding="utf-8")
    Path("pw").write_text(LOGIN.password, encoding="utf-8")
    monkeypatch.setenv("KAFKA_PW", LOGIN.password)
    head = f"{CLEAN}config.providers=p\nconfig.providers.p.class=x.{provider}ConfigProvider\n"
    assert security(head.replace(LOGIN.password, f"${{p:{reference}}}")).login == LOGIN
    with pytest.raises(ConfigError, match="line 4"):
        security(head.replace(LOGIN.password, f"${{p:{reference}x}}"))


@pytest.mark.parametrize("joint", ["", " ", " \\\n"], ids=["appended", "folded", "continued"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ssl.truststore.location=/tmp/trust.jks", "ssl.truststore.password=hunter2"),
        ("ssl.keystore.location=/tmp/keys.p12", "ssl.key.password = hunter2"),
        ("ssl.ca.location=/tmp/ca.pem", "basic.auth.user.info=key:hunter2"),
        ("bootstrap.servers=a:1", "sasl.password=hunter2"),
        ("sasl.username=user", "sasl.password: hunter2"),
    ],
)
def test_settings_that_ran_together_are_refused_without_the_secret(first, joint, second):
    with pytest.raises(ConfigError, match=r"line 6\): another setting") as caught:
        access(CLEAN + first + joint + second).brokers.security()
    assert "hunter2" not in str(caught.value)


def test_a_password_may_look_like_settings():
    password = "Endpoint=sb://a.example/;my.secret=b;sasl.password=c"
    assert security(f"{CLEAN}sasl.password={password}").login.password == password


def test_a_file_whose_login_is_in_a_jaas_file_says_where_it_belongs():
    with pytest.raises(
        ConfigError, match=r"sasl\.jaas\.config in client\.properties .* kafka\.sasl\.username"
    ):
        security(CLEAN.replace("sasl.jaas.config", "#"))
