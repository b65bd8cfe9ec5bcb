"""systemd-analyze judges the units, and their commands run as systemd would start them."""

import shlex
import shutil
import signal
import socket
import sys
import uuid

import pytest
import yaml

from logkeel.config.loading import load_settings
from tests.support.cli import logkeel, write_config
from tests.support.deploy.tools import DEPLOY, program, run
from tests.support.machine import free_port

UNITS = DEPLOY / "systemd"
SERVICES = ["logkeel.service", "logkeel-verify.service"]
PROGRAM = "/usr/local/bin/logkeel"


@pytest.fixture
def installed(tmp_path):
    """The units with their drop-in, naming a program that exists here."""
    for name in [*SERVICES, "logkeel-verify.timer"]:
        (tmp_path / name).write_text((UNITS / name).read_text().replace(PROGRAM, sys.executable))
    for name in SERVICES:
        (tmp_path / f"{name}.d").mkdir()
        shutil.copy(UNITS / "s3-credentials.conf", tmp_path / f"{name}.d")
    return tmp_path


def verify_units(folder, status=0):
    units = [*folder.glob("*.service"), *folder.glob("*.timer")]
    return run(program("systemd-analyze"), "verify", "--recursive-errors=no", *units, status=status)


def directives(name, *files):
    lines = [line for file in files for line in (UNITS / file).read_text().splitlines()]
    return [line.removeprefix(f"{name}=") for line in lines if line.startswith(f"{name}=")]


def environment(etc, *files):
    """What systemd would set, with `etc` for /etc/logkeel."""
    credentials = etc / f"credentials-{uuid.uuid4()}"
    credentials.mkdir()
    for credential in directives("LoadCredential", *files):
        name, _, source = credential.partition(":/etc/logkeel/")
        shutil.copy(etc / source, credentials / name)
    pairs = [each.split("=", 1) for each in directives("Environment", *files)]
    env = {
        key: value.replace("/etc/logkeel", str(etc)).replace("%d", str(credentials)) for key, value in pairs
    }
    return env | {"TMPDIR": str(etc)}


def test_the_units_pass_verification(installed):
    assert "logkeel" not in verify_units(installed).stderr


def test_kafkas_drop_in_passes_verification_and_needs_no_file_to_start(tmp_path):
    (tmp_path / "kafka.service").write_text("[Service]\nExecStart=/bin/true\n")
    (tmp_path / "kafka.service.d").mkdir()
    shutil.copy(UNITS / "kafka-prestart.conf", tmp_path / "kafka.service.d")
    assert "kafka" not in verify_units(tmp_path).stderr
    assert directives("LoadCredential", "kafka-prestart.conf") == []
    assert [path[0] for path in directives("EnvironmentFile", "kafka-prestart.conf")] == ["-"]


def test_a_misspelt_directive_would_be_noticed(installed):
    unit = installed / "logkeel.service"
    unit.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert "WatchdogSecs" in verify_units(installed, status=1).stderr


@pytest.mark.parametrize("name", SERVICES)
def test_the_sandbox_scores_an_exposure_of_at_most_2_5(installed, name):
    scored = run(program("systemd-analyze"), "security", "--offline=true", "--threshold=25", installed / name)
    assert "Overall exposure level" in scored.stdout


def test_the_example_configuration_loads_and_asks_for_a_key_even_without_the_units():
    settings = load_settings(UNITS / "config.yaml")
    assert settings.kraft.metadata_log_dir
    assert settings.encryption.key_files
    assert settings.captured_topics()


@pytest.mark.parametrize("kind", ["path", "abstract"])
def test_readiness_watchdog_and_stopping_arrive_even_with_the_cluster_down(daemon_factory, tmp_path, kind):
    name = str(tmp_path.parent / "notify") if kind == "path" else f"@logkeel-test-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name if kind == "path" else name.replace("@", "\0"))
        manager.settimeout(120)
        config = {
            "store": {"url": tmp_path / "store"},
            "kafka": {"bootstrap_controllers": f"127.0.0.1:{free_port()}"},
            "kraft": {"remote": True},
        }
        daemon = daemon_factory(config, {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "600000"}, wait=False)
        assert manager.recv(99) == b"READY=1"
        assert daemon.get("/healthz") == "ok\n"
        assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        daemon.process.send_signal(signal.SIGTERM)
        while (message := manager.recv(99)) == b"WATCHDOG=1":
            pass
        assert message == b"STOPPING=1"
    assert daemon.process.wait(120) == 0


def test_the_units_commands_back_up_verify_and_drill_with_their_credentials(tmp_path, shared_kafka, minio):
    store = minio.store_config()
    logkeel("keygen", "--to", tmp_path / "key")
    (tmp_path / "access-key-id").write_text(store.pop("access_key_id") + "\n")
    (tmp_path / "secret-access-key").write_text(store.pop("secret_access_key") + "\n")
    config = yaml.safe_load((UNITS / "config.yaml").read_text()) | {
        "store": store,
        "kafka": {key: getattr(shared_kafka, key) for key in ("bootstrap_servers", "bootstrap_controllers")},
        "kraft": {"metadata_log_dir": shared_kafka.controllers[0].metadata_log_dir},
        "http": {"listen": "off"},
        "encryption": {"key_files": [tmp_path / "out-of-reach"]},
    }
    write_config(tmp_path / "config.yaml", config)

    def start(unit, *more):
        env = environment(tmp_path, unit, "s3-credentials.conf") | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        lines = [
            line.replace("$DRILL_OPTIONS", env.get("DRILL_OPTIONS", ""))
            for line in directives("ExecStart", unit)
        ]
        commands = [shlex.split(line.removeprefix(PROGRAM)) for line in lines]
        return {command[0]: logkeel(*command, *more, env=env).out for command in commands}

    assert "durable" in start("logkeel.service", "--once")["run"]
    assert start("logkeel-verify.service").keys() == {"verify", "drill"}
    assert "key" in logkeel("verify", "--config", tmp_path / "config.yaml", status=None).err
