"""docs/guides/first-backup.md, command by command, against real Kafka and real Prometheus.

Only the ports and the two downloads are replaced. Maven has the jars of Apache's tarball and not its scripts,
so each script is stood in for by one that starts the same class.
"""

import re

import pytest

from tests.docs.terminal import Step, Terminal, steps, write_program
from tests.support.deploy.tools import DEPLOY, program
from tests.support.machine import free_port

SCRIPTS = {
    "kafka-storage.sh": "kafka.tools.StorageTool",
    "kafka-server-start.sh": "kafka.Kafka",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
}
ONLY_LOOKS = ("logkeel status", "logkeel history", "promtool query")


def without_downloads(step):
    commands, count = re.subn(r"^.*(pip install|https://).*\n", "", step.commands, flags=re.MULTILINE)
    assert count == 2
    return Step(commands + "ln -s ~/kafka_* .\n", step.shown)


def with_shipped_durations(step):
    return Step(re.sub(r"^sed '.*' ", "cat ", step.commands, flags=re.MULTILINE), step.shown)


def wait_until_not_stale(terminal):
    query = 'logkeel_build_info unless on () ALERTS{alertname="LogkeelBackupStale"}'
    command = f"promtool query instant http://127.0.0.1:9099 '{query}'"
    terminal.follow_patiently(Step(command, "logkeel_build_info…"))


@pytest.mark.parametrize("hurried", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_new_user_undoes_a_mistake_and_sees_the_staleness_alert_fire(hurried, kafka_dist, tmp_path):
    own = {f"127.0.0.1:{port}": f"127.0.0.1:{free_port()}" for port in (9092, 9093, 9099, 9464, 9465)}
    for name, main_class in SCRIPTS.items():
        write_program(
            tmp_path / f"kafka_2.13-{kafka_dist.version}/bin" / name, kafka_dist.command(main_class)
        )
    for name in ("prometheus", "promtool"):
        write_program(tmp_path / "bin" / name, [program(name)])
    install, *middle, clean_up = steps("first-backup")

    with Terminal(tmp_path, own, LOGKEEL_HTTP__LISTEN=own["127.0.0.1:9464"]) as terminal:
        (tmp_path / "deploy/prometheus").mkdir(parents=True)
        for file in (DEPLOY / "prometheus").iterdir():
            (tmp_path / "deploy/prometheus" / file.name).write_text(terminal.localized(file.read_text()))
        terminal.follow(without_downloads(install))
        for step in middle:
            if step.commands.startswith("mv backup backup.away"):
                wait_until_not_stale(terminal)
            repeat_for = 300 if step.commands.startswith(ONLY_LOOKS) else 0
            terminal.follow(step if hurried else with_shipped_durations(step), repeat_for=repeat_for)
        wait_until_not_stale(terminal)
        terminal.follow(clean_up)
    assert "Traceback" not in (tmp_path / "first-backup/logkeel.log").read_text()
