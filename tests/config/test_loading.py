"""Settings from a YAML file, the environment and options."""

from pathlib import Path

import pytest

from logkeel.config.kafka.access import kafka_access
from logkeel.config.loading import load_kafka_settings, load_settings
from logkeel.errors import ConfigError
from logkeel.stores.opening import open_store
from tests.support.cli import logkeel

FILE = Path("logkeel.yaml")
CLEAN = """\
store:
  url: s3://bucket/prod
  allow_delete: false
kafka:
  bootstrap_servers: [a:1, b:2]
  sasl:
    mechanism: PLAIN
    username: José
    password: hunter2
kraft:
  metadata_log_dir: /var/lib/kafka/data
topics:
  include: [_schemas, "*-offsets"]
archive:
  grace: 5m
  segment_size: 8MiB
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def environment(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


def load(text=CLEAN, overrides=None):
    FILE.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(FILE, overrides)


def refusal(text=CLEAN):
    with pytest.raises(ConfigError) as failure:
        load(text)
    assert "hunter2" not in str(failure.value)
    return str(failure.value)


# The file


def test_a_file_gives_its_values_and_defaults_for_the_rest():
    settings = load()
    assert (settings.store.url, settings.store.allow_delete) == ("s3://bucket/prod", False)
    assert settings.kafka.bootstrap_servers == ("a:1", "b:2")
    assert settings.kafka.sasl.username == "José"
    assert settings.topics.include == ("_schemas", "*-offsets")
    assert (settings.archive.grace, settings.archive.segment_size) == (300, 8 * 2**20)
    assert (settings.kraft.flush_interval, settings.redpanda) == (0.25, None)


SAVED = {
    "no last newline": CLEAN.rstrip(),
    "CRLF and a BOM": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "odd spacing": CLEAN.replace("  ", "     ").replace(": ", " :   ").replace("\n", "  \n\n"),
    "comments": CLEAN.replace("\n", " # note: it's ${so}\n"),
    "document markers": f"---\n{CLEAN}---\n",
    "a comma-separated string": CLEAN.replace("[a:1, b:2]", "a:1, b:2,"),
    "a block list": CLEAN.replace("[a:1, b:2]", "\n  - a:1\n  - b:2"),
    "seconds": CLEAN.replace("5m", "300s"),
    "a bare number": CLEAN.replace("5m", "300"),
    "words": CLEAN.replace("5m", "5 minutes"),
    "a Kubernetes size": CLEAN.replace("8MiB", "8Mi"),
    "bytes": CLEAN.replace("8MiB", "8388608"),
    "no": CLEAN.replace("false", "No"),
    "quotes": CLEAN.replace("false", '"false"').replace("hunter2", "'hunter2'"),
    "a block scalar": CLEAN.replace("s3:", ">\n    s3:"),
    "unset by a template": CLEAN + "retention:\n  keep: ''\n  exclude:\nhttp: {listen: }\nredpanda: null\n",
    "a merge key": CLEAN.replace("  grace: 5m", "  <<: {grace: 5m}"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_gives_the_same_however_it_was_saved(saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize("typed", ["0123", "no", "1e3", "1_000", "12:30", "2026-03-01", "a#b", "pa$$word"])
def test_text_that_yaml_would_convert_stays_as_typed(typed):
    assert load(CLEAN.replace("hunter2", typed)).kafka.sasl.password.get_secret_value() == typed


def test_a_bare_section_is_on_with_its_defaults():
    assert load("store: {url: /x}\ntopics:\n").topics.state_topics


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("url", "ulr", 2, "store.ulr is not a setting; did you mean url?"),
        ("kraft", "kraf", 10, "did you mean kraft?"),
        ("topics", "Topics", 12, "did you mean topics?"),
        ("allow_delete", "allowDelete", 3, "did you mean allow_delete?"),
        ("bootstrap_servers", "bootstrap.servers", 5, "did you mean bootstrap_servers?"),
        ("  grace", "grace", 16, "indented wrongly"),
        ("  segment_size", "segment_size", 16, "did you mean archive.segment_size?"),
        ("archive:", "encryption:\n  key_file: /k\narchive:", 15, "did you mean key_files?"),
        ("archive:", "_env_file: /k\narchive:", 14, "_env_file is not a setting"),
        ("archive:", "kraft:", 14, "set already on line 10"),
        ("archive:", "---\narchive:", 15, "a second document"),
        ("    password", "\tpassword", 9, "no tabs"),
        ("    password", "   password", 9, "indented wrongly"),
        ("password: ", "password:", 9, "a space after the colon"),
        ("password: ", "password:\xa0", 9, "no-break"),
        ("password: hunter2", "password=hunter2: x", 9, "password=... is not a setting"),
        ("hunter2", "\u201chunter2\u201d", 9, "straight quotes"),
        ("hunter2", "[hunter2]", 9, "put it in quotes"),
        ("hunter2", "!hunter2", 9, "must be in quotes"),
        ("hunter2", "{{ hunter2 }}", 9, "template"),
        ("hunter2", "${PASSWORD}", 9, "not expanded"),
        ("archive:", "redpanda: {password: a,hunter2}\narchive:", 14, "quote a value with a comma"),
        ('"*-offsets"', "*-offsets", 13, "must be in quotes"),
        ("store:", "```yaml\nstore:", 1, "Markdown"),
        ("false", "maybe", 3, "must be true or false"),
        ("5m", "5M", 15, "is not a duration"),
        ("5m", "1,5s", 15, "is not a duration"),
        ("archive:", "retention:\n  keep: 30\narchive:", 15, "retention.keep: a number needs its unit"),
        ("topics:", "  flush_interval: 250\ntopics:", 12, "kraft.flush_interval: a number needs its unit"),
        (
            "archive:",
            "  flush_interval: 1000\narchive:",
            14,
            "topics.flush_interval: a number needs its unit",
        ),
        ("archive:", "redpanda: {data_directory: /d, noop_interval: 5m}\narchive:", 14, "remove it"),
        ("5m", "1" * 101, 15, "too long"),
        ("hunter2", "&hunter2", 9, "must be in quotes"),
        ("8MiB", "1,5MiB", 16, "is not a size"),
        ("8MiB", "1GiB", 16, "less than or equal to"),
        ("/var/lib/kafka/data", "''", 10, "set either metadata_log_dir, or remote"),
        ("topics:", "  remote: true\ntopics:", 10, "set either"),
        ("topics:", "  cluster_id: abc\ntopics:", 10, "cluster_id goes with remote"),
        ("kraft:\n  metadata_log_dir:", "kraft:", 10, "kraft is a section"),
    ],
)
def test_a_mistake_gets_one_message_with_its_line_and_cause(old, new, line, cause):
    (message,) = refusal(CLEAN.replace(old, new)).splitlines()
    assert message.startswith(f"logkeel.yaml, line {line}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no store is given"),
        (CLEAN.encode("latin-1"), "line 8: this is not UTF-8"),
        (b"store.url=/x\n", "line 1: expected sections"),
        (b"# prod\nsecurity.protocol=SSL\nbootstrap.servers=a:1\n", "in kafka.properties_file"),
        (b"store: \x00", "is not YAML"),
        (b"store: &loop {url: *loop}", "nests too deeply"),
        (b"#" * 2**20 + b"\n", "larger than 1 MiB"),
    ],
    ids=["empty", "Latin-1", "properties", "a client's file", "binary", "a loop", "huge"],
)
def test_what_is_no_configuration_is_refused(content, cause):
    assert cause in refusal(content)


def test_a_missing_file_is_named():
    with pytest.raises(ConfigError, match=r"cannot read the configuration file logkeel\.yaml: No such file"):
        load_settings(FILE)


def test_several_mistakes_are_reported_together():
    assert len(refusal(CLEAN.replace("5m", "soon").replace("false", "maybe")).splitlines()) == 2


def test_of_thousands_of_mistakes_the_first_are_reported():
    lines = refusal(CLEAN + "".join(f"  key{number}: 1\n" for number in range(1000))).splitlines()
    assert (len(lines), lines[-1]) == (21, "and 980 more")


def test_a_home_directory_is_expanded_where_it_is_known(environment):
    environment(HOME="/home/kafka")
    assert load(CLEAN.replace("/var/lib/kafka", "~")).kraft.metadata_log_dir == Path("/home/kafka/data")
    with pytest.raises(ConfigError, match=r"cannot read the key file .*No such file"):
        load(CLEAN + "encryption: {key_files: ~no-such-user/key}").encryption.keyring()


# The environment and options


def test_the_environment_alone_gives_the_same_as_a_file(environment):
    expected = load()
    environment(
        LOGKEEL_STORE__URL="s3://bucket/prod\n",
        LOGKEEL_STORE__ALLOW_DELETE="false",
        LOGKEEL_STORE__ENDPOINT="",
        LOGKEEL_KAFKA__BOOTSTRAP_SERVERS="a:1,b:2",
        LOGKEEL_KAFKA__SASL__MECHANISM="PLAIN",
        LOGKEEL_KAFKA__SASL__USERNAME="José",
        LOGKEEL_KAFKA__SASL__PASSWORD="hunter2",
        LOGKEEL_KRAFT__METADATA_LOG_DIR="/var/lib/kafka/data",
        LOGKEEL_TOPICS__INCLUDE='["_schemas", "*-offsets"]',
        LOGKEEL_ARCHIVE="{grace: 1s, segment_size: 8MiB, gap_wait: }",
        LOGKEEL_ARCHIVE__GRACE="5m",
    )
    assert load_settings() == expected


def test_options_beat_the_environment_which_beats_the_file_key_by_key(environment):
    environment(LOGKEEL_STORE__URL="s3://environment", LOGKEEL_KAFKA__BOOTSTRAP_SERVERS="environment:1")
    settings = load(overrides={"store.url": "s3://option", "kafka.bootstrap_servers": None})
    assert (settings.store.url, settings.store.allow_delete) == ("s3://option", False)
    assert (settings.kafka.bootstrap_servers, settings.kafka.sasl.username) == (("environment:1",), "José")


def test_a_variable_can_turn_a_section_on(environment):
    environment(LOGKEEL_TOPICS="{}")
    assert load("store: {url: /x}").topics is not None


def test_sasl_extensions_keep_their_case_in_a_variable(environment):
    environment(LOGKEEL_KAFKA__SASL__EXTENSIONS="logicalCluster=lkc-1, identityPoolId=pool")
    assert load().kafka.sasl.extensions == {"logicalCluster": "lkc-1", "identityPoolId": "pool"}


@pytest.mark.parametrize("service", ["LOGKEEL", "LOGKEEL_METRICS", "LOGKEEL_KAFKA", "LOGKEEL_HTTP"])
def test_variables_that_kubernetes_injects_are_ignored(environment, service):
    expected = load()
    endings = ("PORT", "PORT_9464_TCP", "PORT_9464_TCP_ADDR", "SERVICE_HOST", "SERVICE_PORT_HTTP")
    environment(LOGKEEL_VERSION="1", **{f"{service}_{ending}": "tcp://127.0.0.1:9464" for ending in endings})
    assert load() == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("LOGKEEL_STORE_URL", "two underscores part the levels: LOGKEEL_STORE__URL"),
        ("LOGKEEL_KAFKA__SASL_PASSWORD", "the levels: LOGKEEL_KAFKA__SASL__PASSWORD"),
        ("LOGKEEL_STORE__ULR", "did you mean url?"),
        ("LOGKEEL_STORE_ULR", "did you mean url?"),
        ("LOGKEEL_STROE__URL", "did you mean store?"),
        ("LOGKEEL_STORE", "such as LOGKEEL_STORE__URL"),
        ("LOGKEEL_KAFKA__SASL", "is a section"),
        ("LOGKEEL_KAFKA__SASL__EXTENSIONS__POOL", "give it as one value"),
        ("LOGKEEL_KAFKA__SASL__EXTENSIONS", "name=value"),
        ("LOGKEEL_STORE__ALLOW_DELETE", "must be true or false"),
    ],
)
def test_a_wrong_variable_is_named_with_the_cause(environment, name, cause):
    environment(**{name: "hunter2"})
    (message,) = refusal().splitlines()
    assert message.startswith(name)
    assert cause in message


def test_a_command_that_reads_no_backup_needs_no_store():
    assert load_kafka_settings(None, {"kafka.bootstrap_servers": "a:1"}).bootstrap_servers == ("a:1",)


def test_a_command_takes_its_file_from_a_variable_and_lets_options_win(tmp_path):
    load("store: {url: from-file}")
    env = {"LOGKEEL_CONFIG": str(FILE)}
    assert "from-file" in logkeel("doctor", env=env, status=2).out
    env["LOGKEEL_STORE__URL"] = "from-variable"
    assert "from-option" in logkeel("doctor", "--store", "from-option", env=env, status=2).out


def test_a_misspelt_key_ends_a_command_with_status_2():
    FILE.write_text(CLEAN.replace("password", "pasword"))
    assert logkeel("run", "--config", FILE, status=2).err == (
        "error: logkeel.yaml, line 9: kafka.sasl.pasword is not a setting; did you mean password?\n"
    )


# Secrets


def test_a_secret_comes_from_its_file_each_time_it_is_used(environment):
    environment(LOGKEEL_KAFKA__SASL__PASSWORD_FILE="password")
    Path("password").write_text("first\n")
    brokers = kafka_access(load(CLEAN.replace("hunter2", "")).kafka).brokers
    assert brokers.security().login.password == "first"
    Path("password").write_text("second\r\n")
    assert brokers.security().login.password == "second"


STORE_KEYS = "store: {url: 's3://b', endpoint: 'http://127.0.0.1:1', access_key_id: a, "
KAFKA = "store: {url: /x}\nkafka: {bootstrap_servers: '127.0.0.1:1', "
SECRET_FILES = [
    KAFKA + "sasl: {mechanism: PLAIN, username: me, password_file: '%s'}}",
    KAFKA + "sasl: {token_file: '%s'}}",
    KAFKA + "sasl: {token_url: 'https://127.0.0.1:1', client_id: me, client_secret_file: '%s'}}",
    KAFKA + "tls: {cert_pem: x, key_file: '%s'}}",
    KAFKA + "tls: {ca_pem: x, ca_password_file: '%s'}}",
    STORE_KEYS + "secret_access_key_file: '%s'}",
    STORE_KEYS + "secret_access_key: b, session_token_file: '%s'}",
    "store: {url: 'gs://b', endpoint: 'http://127.0.0.1:1', credentials_file: '%s'}",
    "store: {url: 'az://box', endpoint: 'http://127.0.0.1:1', connection_string_file: '%s'}",
    "store: {url: 'az://box', endpoint: 'http://127.0.0.1:1', sas_token_file: '%s'}",
    "store: {url: /x}\nencryption: {key_files: ['%s']}",
    "store: {url: /x}\nredpanda: {data_directory: /x, username: me, password_file: '%s'}",
]


@pytest.mark.parametrize("template", SECRET_FILES, ids=range(len(SECRET_FILES)))
async def test_a_secret_typed_in_place_of_its_file_is_not_repeated_but_a_path_is(template, tmp_path):
    async def complaint(typed):
        settings = load(template % typed)
        with pytest.raises(ConfigError, match="cannot read") as failure:
            kafka_access(settings.kafka)
            settings.encryption.keyring()
            if settings.redpanda:
                settings.redpanda.access()
            await open_store(settings.store.options())
        return str(failure.value)

    for typed in ("hunter2", "/hunter2+x/y", "a/hunter2", "hunter2" * 100):
        assert "hunter2" not in await complaint(typed)
    assert str(tmp_path / "unmounted" / "secret") in await complaint(tmp_path / "unmounted" / "secret")


def test_a_secret_given_in_two_ways_is_refused(environment):
    environment(LOGKEEL_KAFKA__SASL__PASSWORD_FILE="password")
    assert refusal() == "kafka.sasl: set only one of password and password_file"


def test_settings_show_no_secret(environment):
    secrets = ["STORE__ACCESS_KEY_ID", "STORE__SECRET_ACCESS_KEY", "STORE__SESSION_TOKEN"]
    secrets += ["STORE__CONNECTION_STRING", "STORE__SAS_TOKEN"]
    secrets += ["KAFKA__TLS__KEY_PEM", "KAFKA__TLS__KEY_PASSWORD", "KAFKA__TLS__CA_PASSWORD"]
    secrets += ["KAFKA__CONTROLLERS__SASL__CLIENT_SECRET", "REDPANDA__PASSWORD"]
    environment(**{f"LOGKEEL_{name}": "hunter2" for name in secrets})
    settings = load(CLEAN + "redpanda: {data_directory: /data, username: me}")
    assert settings.redpanda.password.get_secret_value() == "hunter2"
    assert "hunter2" not in f"{settings!r} {settings} {settings.model_dump_json()} {settings.store.options()}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STORE__URL", "s3://me:hunter2@bucket/prod"),
        ("STORE__ENDPOINT", "https://me:hunter2@host.invalid"),
        ("KAFKA__BOOTSTRAP_SERVERS", "me:hunter2@host.invalid:9092"),
        ("KAFKA__SASL__TOKEN_URL", "https://me:hunter2@host.invalid"),
    ],
)
def test_a_password_in_an_address_is_refused_and_not_repeated(environment, name, value):
    environment(**{f"LOGKEEL_{name}": value})
    assert name.lower().replace("__", ".") in refusal()
