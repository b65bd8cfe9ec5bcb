"""The README's commands work as they stand. The one that installs is in test_packaging.py."""

import os
import re
import shlex
import subprocess
import sys

from tests.support.cli import COMMAND, logkeel
from tests.support.kafka.topic_capture import produce
from tests.support.machine import ROOT, free_port, wait_until

COMMANDS = [
    line
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for line in block.splitlines()
]


def test_the_second_command_is_the_one_that_ci_runs():
    assert f"\n{COMMANDS[1]} " in (ROOT / ".ci" / "run").read_text()


def test_the_other_commands_back_up_a_cluster_and_look_at_it(cluster_factory, minio):
    kafka = cluster_factory(combined=1)
    node, store = kafka.node(1), minio.store_config()
    own = {
        "s3://my-bucket/prod": store["url"],
        "/var/lib/kafka/data": str(node.metadata_log_dir),
        "localhost:9093": node.controller_address,
        "localhost:9092": kafka.bootstrap_servers,
    }
    env = {"LOGKEEL_STORE__ENDPOINT": store["endpoint"], "LOGKEEL_HTTP__LISTEN": str(free_port())}
    commands = ([own.get(word, word) for word in shlex.split(each)[1:]] for each in COMMANDS[2:])
    daemon, status, drill, history, undo, recover = commands
    client = kafka.change_metadata()
    topic = kafka.create_topic("_schemas")
    produce(kafka.bootstrap_servers, topic, [(b"key", b"schema")])
    with subprocess.Popen([*COMMAND, *daemon], env=os.environ | env, stderr=sys.stderr.fileno()) as process:
        try:
            wait_until(
                lambda: f"topic {topic} created" in logkeel(*history, env=env, status=None).out, "the change"
            )
            wait_until(lambda: "offset" in logkeel(*status, topic, env=env, status=None).out, "the topic")
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "kraft, timeline 1" in logkeel(*status, env=env).out
    assert logkeel(*drill, "--json", env=env).json["coverage"]["protected"] == [topic]
    undone = logkeel(*undo, "--kind", "quota", "--json", env=env, stdin="y\n").json
    assert client in undone["plan"]["changes"][0]["subject"] and undone["outcome"]["done"] == 1
    assert logkeel(*recover, "--json", env=env).facts("quorum_healthy")
