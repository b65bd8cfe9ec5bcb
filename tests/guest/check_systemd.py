"""The units under a real systemd, installed by the commands of docs/guides/systemd.md."""

import pytest
import yaml

from tests.support.deploy.tools import DEPLOY, blocks

DATA = "/var/lib/kafka/data"
# Like many of Kafka's units, it formats an empty disk first, and takes a kill for a success.
KAFKA_UNIT = f"""\
[Service]
User=kafka
ExecStartPre=/usr/bin/install -d {DATA}
ExecStartPre=/bin/cp --no-clobber /etc/kafka/meta.properties {DATA}
ExecStart=/bin/sleep infinity
SuccessExitStatus=1 143
TimeoutStartSec=20
Restart=on-failure
"""


def follow(guest, script):
    return guest.run(f"cd /opt/repository\n{script}")


def unit(guest, name):
    shown = guest.run(f"systemctl show {name} --property=ActiveState,SubState,Result,NRestarts,MainPID")
    return dict(line.split("=") for line in shown.splitlines())


def journal(guest, name):
    return guest.run(f"journalctl --unit {name} --output cat --no-pager")


@pytest.fixture(scope="module")
def steps(guest):
    install, keygen, _credentials, _start, _doctor = steps = blocks(
        "guides/systemd.md", "From nothing to an alert"
    )
    # The guest reaches no package index. Its /opt/logkeel is the image's.
    follow(guest, install.partition("\n")[2])
    follow(guest, keygen)
    return steps


@pytest.fixture
def configured(guest, scene, steps):
    config = yaml.safe_load((DEPLOY / "systemd" / "config.yaml").read_text())
    config |= {"store": scene.store_without_keys(), "kafka": scene.kafka, "kraft": {"remote": True}}
    guest.write("/etc/logkeel/config.yaml", yaml.safe_dump(config))
    guest.run(f"echo {scene.key.strip()} > /etc/logkeel/key")
    yield
    print(guest.run("journalctl --unit 'logkeel*' --unit kafka --no-pager --lines 80"))
    guest.attempt("systemctl disable --now logkeel.service logkeel-verify.timer; systemctl stop kafka")


def test_the_daemon_outlasts_a_hang_and_a_reboot_and_the_timer_verifies(guest, scene, steps, configured):
    _, _, credentials, start, _ = steps
    keys = "AWS_ACCESS_KEY_ID={access_key_id} AWS_SECRET_ACCESS_KEY={secret_access_key}".format(**scene.store)
    follow(guest, f"{keys}\n{credentials}")
    guest.write("/etc/systemd/system/logkeel-verify.timer.d/now.conf", "[Timer]\nRandomizedDelaySec=0\n")
    follow(guest, start)
    scene.wait_until_stored(scene.cluster.create_topic())

    hung = unit(guest, "logkeel")["MainPID"]
    guest.run(f"kill -STOP {hung}")
    guest.wait_for(lambda: unit(guest, "logkeel")["MainPID"] not in (hung, "0"), "the watchdog")
    assert "result 'watchdog'" in journal(guest, "logkeel")
    scene.wait_until_stored(scene.cluster.create_topic())

    # As if the host had been down at the timer's hour.
    guest.run("touch --date '2 days ago' /var/lib/systemd/timers/stamp-logkeel-verify.timer")
    guest.reboot()
    scene.wait_until_stored(scene.cluster.create_topic())
    assert "stopping after a last flush" in guest.run("journalctl --boot -1 --unit logkeel --output cat")
    ended = "test $(systemctl show logkeel-verify --value --property=InactiveEnterTimestampMonotonic) != 0"
    guest.wait_for(lambda: guest.attempt(ended) is not None, "the timer's verification")
    assert unit(guest, "logkeel-verify")["Result"] == "success"
    guest.run("systemctl stop logkeel")
    assert unit(guest, "logkeel")["Result"] == "success"


def test_kafkas_unit_is_held_until_a_plan_arrives(guest, scene, configured):
    def waits():
        return "logkeel_prestart_waiting{" in (guest.attempt("curl -sf 127.0.0.1:9465/metrics") or "")

    topic = scene.cluster.create_topic()
    scene.back_up()
    guest.write("/etc/kafka/meta.properties", (scene.node.metadata_log_dir / "meta.properties").read_text())
    scene.node.wipe()
    guest.run("useradd --system --create-home --home-dir /var/lib/kafka kafka")
    guest.write("/etc/systemd/system/kafka.service", KAFKA_UNIT)
    guest.write("/etc/kafka/server.properties", scene.server_properties(DATA))
    keys = scene.keys_for("prestart")
    drop_in, credentials = blocks("guides/systemd.md", "Guarding Kafka's start")
    follow(guest, drop_in)
    given = "AWS_ACCESS_KEY_ID={access_key_id} AWS_SECRET_ACCESS_KEY={secret_access_key}".format(**keys)
    follow(guest, f"{given}\n{credentials}")
    guest.run(f"echo LOGKEEL_STORE__SESSION_TOKEN={keys['session_token']} >> /etc/logkeel/prestart.env")

    guest.run("systemctl start --no-block kafka")
    guest.wait_for(waits, "the node to wait")
    guest.run("kill $(pgrep --parent $(systemctl show kafka --value --property=ControlPID))")
    guest.wait_for(lambda: unit(guest, "kafka")["NRestarts"] == "1" and waits(), "it to wait again")
    assert unit(guest, "kafka")["SubState"] == "start-pre"

    scene.start_recovery()
    scene.wait_while_recovering(lambda: unit(guest, "kafka")["SubState"] == "running", "the unit to start")
    assert guest.run(f"find {DATA} ! -user kafka") == ""
    assert topic in scene.finish_recovery(DATA)

    guest.run("mv /etc/logkeel /etc/logkeel.away")
    started = guest.attempt("systemctl restart kafka && systemctl is-active kafka")
    guest.run("mv /etc/logkeel.away /etc/logkeel")
    assert started == "active"
