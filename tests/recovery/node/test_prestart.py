"""`logkeel prestart` as a launcher runs it, on a made-up backup of controller 11 and brokers 1 and 2."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

import pytest

from logkeel.kafka.access import Address, Endpoints, KafkaAccess
from logkeel.recovery.node import writer
from logkeel.recovery.node.config import NodeProperties
from logkeel.recovery.node.directories import is_intact, read_unfinished
from logkeel.recovery.node.prestart import Prestart
from tests.support.builders import kraft_disks as d
from tests.support.builders.metadata_logs import ORDERS
from tests.support.cli import logkeel, write_config
from tests.support.machine import free_port, wait_until
from tests.support.scenarios.recovery import Running, findings, states


class Nodes:
    def __init__(self, folder):
        self.folder, self.store, self.port = folder, folder / "store", free_port()
        self.running = []

    def file(self, node=11, roles="controller"):
        lines = [f"node.id={node}", f"process.roles={roles}", f"log.dirs={self.folder / str(node)}"]
        (path := self.folder / f"{node}.properties").write_text(
            "\n".join([*lines, f"controller.quorum.voters=11@127.0.0.1:{self.port}"])
        )
        return path

    def options(self, node=11, roles="controller"):
        return [
            "prestart",
            "--store",
            self.store,
            "--server-properties",
            self.file(node, roles),
            "--listen",
            "off",
        ]

    def start(self, *arguments):
        self.running.append(Running(self.folder / "commands", *arguments))
        return self.running[-1]

    def recover(self, *options):
        nobody = ["--bootstrap-servers", f"127.0.0.1:{self.port}", "--brokers-stopped", "--without-reports"]
        return self.start("recover", "--store", self.store, *nobody, "--json", *options)


@pytest.fixture
def nodes(tmp_path):
    nodes = Nodes(tmp_path)
    yield nodes
    for each in nodes.running:
        each.kill()


@pytest.fixture
async def backed_up(nodes):
    await d.stored(nodes.folder, d.founding())
    return nodes


def test_an_intact_node_loads_no_configuration_and_no_heavy_library(nodes):
    d.disk(nodes.folder / "11", 11, d.founding())
    before = d.tree(nodes.folder / "11")
    broken = ["--config", "/no/such/file", "--key-file", "/no/such/key", "--store", "s3://", "--auto"]
    words = [sys.executable, "-X", "importtime", "-m", "logkeel", *map(str, nodes.options()), *broken]
    done = subprocess.run(
        words, capture_output=True, text=True, check=True, env=os.environ | {"LOGKEEL_STORE": "?"}
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "logkeel.recovery.node.directories" in loaded
    assert not loaded & {"asyncio", "typer", "pydantic", "structlog", "kio"}
    assert d.tree(nodes.folder / "11") == before


def test_the_quick_way_knows_every_option_of_the_command_and_no_other(nodes, capsys):
    from logkeel.cli.intact_node import lets_through

    d.disk(nodes.folder / "11", 11, d.founding())
    listed = re.findall(
        r"^  (?:-\w, )?(--[a-z-]+)( [A-Z<])?", logkeel("prestart", "--help").out, re.MULTILINE
    )
    where = ["--server-properties", str(nodes.file()), "--metadata-log-dir", str(nodes.folder / "11")]
    slow = {flag for flag, takes in listed if not lets_through([flag, *(["1"] if takes else []), *where])}
    assert len(listed) > 15 and slow == {"--replace", "--help"}
    assert "--replce" in logkeel("prestart", *where, "--replce", status=2).err


@pytest.mark.parametrize(
    ("roles", "log", "partition", "intact"),
    [
        ("controller", False, False, False),
        ("broker", False, False, False),
        ("broker", False, True, True),
        ("broker,controller", False, True, False),
        ("broker,controller", True, False, True),
    ],
)
def test_a_formatted_directory_is_intact_only_with_what_its_roles_need(nodes, roles, log, partition, intact):
    path = d.disk(nodes.folder / "11", 11, d.founding() if log else ())
    if partition:
        d.replica(path, "orders-0", ORDERS, [0])
    if not log:
        (path / "__cluster_metadata-0").mkdir()
        (path / "__cluster_metadata-0" / f"{0:020}-{0:010}.checkpoint").write_bytes(b"bootstrap")
        (path / "__cluster_metadata-0" / f"{0:020}.log").touch()
    assert is_intact(NodeProperties(nodes.file(11, roles), {})) == intact


def test_a_first_boot_needs_a_readable_store_and_no_sign_of_a_cluster(nodes):
    assert "must not start" in logkeel(*nodes.options(), "--timeout", "1s", status=1).err
    step = nodes.start(*nodes.options()).waits("store_fails").says("does not exist")
    step.kill()
    nodes.store.mkdir()
    assert f"{nodes.store} has seen no cluster" in logkeel(*nodes.options()).out
    assert not d.tree(nodes.store) and d.tree(nodes.folder / "11") == {".lock": b""}
    d.replica(d.disk(nodes.folder / "12", 12), "orders-0", ORDERS, [0])
    nodes.start(*nodes.options(12, "broker,controller")).waits("no_backup")


def test_an_unreachable_store_is_waited_for_with_a_metric_until_sigterm(nodes):
    port, keys = free_port(), {"access_key_id": "dummy", "secret_access_key": "dummy-secret", "timeout": "1s"}
    store = {"url": "s3://bucket/prod", "endpoint": f"http://127.0.0.1:{nodes.port}", "region": "us-east-1"}
    config = write_config(nodes.folder / "logkeel.yaml", {"store": store | keys})
    step = nodes.start("prestart", "--config", config, "--server-properties", nodes.file(), "--listen", port)
    step.waits("store_fails")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as reply:
        assert 'logkeel_prestart_waiting{node="11",reason="store_fails"} 1.0' in reply.read().decode()
    step.process.send_signal(signal.SIGTERM)
    assert "dummy-secret" not in step.result(1).err and not (nodes.folder / "11" / "meta.properties").exists()


def test_a_report_counts_only_while_its_node_waits(backed_up):
    step = backed_up.start(*backed_up.options()).waits("no_quorum")
    wait_until(lambda: states(backed_up.recover("--dry-run").result())[11] == "waiting_empty", "the report")
    step.kill()
    before = d.tree(backed_up.store)
    assert findings(backed_up.recover("--yes", "--wait", "0s").result(1)) == ["no_leader"]
    assert d.tree(backed_up.store) == before


def test_a_directory_that_kafka_runs_on_is_not_reported(backed_up):
    path = d.disk(backed_up.folder / "11", 11, d.founding())
    with (path / ".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        step = backed_up.start(*backed_up.options(), "--replace").waits("directory_in_use")
        assert not (backed_up.store / "node-reports").exists()
    step.waits("replacing")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--drop-offset", "0-100000"], "at most 100,000"),
        (["--drop-offset", "9-3"], "a rising range"),
        (["--start-empty", "--at", "1h ago"], "restores nothing"),
        (["--without-node", "7"], "no such node"),
        (["--wait", "soon"], "--wait"),
    ],
)
def test_options_of_recover_that_cannot_be_followed(backed_up, options, complaint):
    where = ["--store", backed_up.store, "--bootstrap-servers", f"127.0.0.1:{backed_up.port}"]
    assert complaint in logkeel("recover", *where, *options, status=2).err


def test_another_nodes_directory_is_refused(backed_up):
    d.disk(backed_up.folder / "11", 12)
    assert "belongs to node 12" in logkeel(*backed_up.options(), status=2).err


def test_a_log_is_reported_only_under_the_backups_key(nodes):
    logkeel("keygen", "--to", key := nodes.folder / "key")
    source = d.disk(nodes.folder / "11", 11, d.founding())
    logkeel(
        "run",
        "--once",
        "--assume-committed",
        "--metadata-log-dir",
        source,
        "--store",
        nodes.store,
        "--key-file",
        key,
    )
    step = nodes.start(*nodes.options(), "--replace").waits("store_fails")
    assert "--key-file" in step.text and not (nodes.store / "node-reports").exists()
    step.kill()
    nodes.start(*nodes.options(), "--replace", "--key-file", key).waits("replacing")
    assert findings(nodes.recover("--key-file", key).result(1)) == ["majority_intact"]
    (report,) = (nodes.store / "node-reports" / "disks").iterdir()
    assert b"\x28\xb5\x2f\xfd" not in report.read_bytes()


class Killed(BaseException):
    pass


async def test_a_kill_at_any_step_leaves_what_the_next_run_finishes_and_loses_no_byte(backed_up, monkeypatch):
    """A combined node gives up its log, and gets a partition back that it had set aside."""
    nodes, home = backed_up, backed_up.folder / "11"
    records = (
        *d.founding(),
        d.broker(11, fenced=False),
        d.partition(ORDERS, 1, replicas=(11,), isr=(11,), leader=11),
    )
    d.disk(home, 11, records)
    d.replica(home, "orders-1", ORDERS, [])
    (d.replica(home, "orders-1.abc-stray", ORDERS, [0, 0]) / f"{0:020}.timeindex").write_bytes(b"stale")
    original = d.tree(home)
    step = nodes.start(*nodes.options(11, "broker,controller"), "--replace").waits("replacing")
    operator = nodes.recover("--before-offset", len(records)).says("Carry out this plan?")
    shutil.copytree(home, reported := nodes.folder / "reported")
    operator.answer("y\n" * 3)
    step.result()
    operator.kill()
    finished = d.tree(home)
    assert {data for data in original.values() if data} <= set(finished.values())
    assert finished[f"orders-1/{0:020}.log"] == original[f"orders-1.abc-stray/{0:020}.log"]

    nobody = KafkaAccess(controllers=Endpoints(addresses=(Address(host="127.0.0.1", port=nodes.port),)))

    async def run(replace):
        properties = NodeProperties(nodes.file(11, "broker,controller"), {})
        prestart = Prestart(properties, lambda _: None, replace=replace, auto=False)
        with ExitStack() as stack:
            return await prestart.lock(stack) or await prestart.wait(
                d.opened(nodes.store), nobody, allow_delete=True
            )

    for fatal in range(1, 200):
        shutil.rmtree(home)
        shutil.copytree(reported, home)
        calls = []
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "mkdir", "rmdir", "unlink"):
                patch.setattr(os, name, dying(getattr(os, name), calls, fatal, str(home)))
            try:
                await run(replace=True)
                break
            except Killed:
                pass
        untouched = all(d.tree(home).get(name) == data for name, data in original.items())
        assert untouched or read_unfinished(home)
        assert (await run(replace=untouched)).code == "plan"
        assert d.tree(home) == finished, fatal
    assert 12 < fatal < 199


def dying(function, calls, fatal, folder):
    def call(path, *args, **options):
        if str(path).startswith(folder):
            calls.append(path)
            if len(calls) >= fatal:
                raise Killed
        return function(path, *args, **options)

    return call


@pytest.mark.parametrize("release", ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)])
def test_kafka_neither_formats_nor_starts_from_an_unfinished_directory(release, request, cluster_factory):
    cluster = cluster_factory(request.getfixturevalue(release), start=False, controllers=1)
    (node,) = cluster.nodes
    node.metadata_log_dir.mkdir()
    (meta := node.metadata_log_dir / "meta.properties").write_bytes(
        note := writer.Unfinished(True, "0" * 8).encode(node.id)
    )
    with pytest.raises(AssertionError):
        node.format("--ignore-formatted")
    node.start()
    wait_until(lambda: node.crashed, "Kafka to give up")
    assert meta.read_bytes() == note and not node.metadata_partition_dir.exists()
