"""The guides to protect, check, search and clone print what they show. One small cluster serves them all."""

import re
import shutil
from types import SimpleNamespace

import pytest
import yaml

from tests.docs.terminal import Step, Terminal, page_text, steps
from tests.support.cli import logkeel, write_config
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.fixtures import lasting_node
from tests.support.kafka.topic_capture import produce
from tests.support.machine import free_port
from tests.support.scenarios.live_changes import Operator, acl, config, quota

RETENTION, BILLING_READS = config("orders", "retention.ms"), acl("billing", "READ", "orders")
SETTINGS = {RETENTION: "2592000000", BILLING_READS: True, quota("billing"): 1048576}
RECORDS = [b"apples", b"pears", b"plums"]


@pytest.fixture(scope="module")
def shop(kafka_dist, tmp_path_factory):
    """`backup` stays as it was made: a test that needs another takes a copy."""
    with lasting_node(kafka_dist, tmp_path_factory, AUTHORIZER) as kafka:
        for topic in ("orders", "refunds"):
            produce(kafka.bootstrap_servers, kafka.create_topic(topic), RECORDS)
        Operator(kafka).set(SETTINGS)
        backup = tmp_path_factory.mktemp("shop") / "backup"
        options = [
            "--metadata-log-dir",
            kafka.node(1).metadata_log_dir,
            "--topic",
            "orders",
            "--topic",
            "refunds",
        ]
        options += ["--bootstrap-servers", kafka.bootstrap_servers]
        options += ["--bootstrap-controllers", kafka.bootstrap_controllers]
        logkeel("run", "--once", "--store", backup, *options)
        yield SimpleNamespace(kafka=kafka, backup=backup, options=options)


def test_a_cluster_is_protected_beside_its_controller_and_in_both_other_ways(shop, minio, tmp_path):
    node, store = shop.kafka.node(1), minio.store_config()
    own = {
        "s3://my-bucket/prod": store.pop("url"),
        "broker-1:9092,broker-2:9092": shop.kafka.bootstrap_servers,
        "controller-1:9093,controller-2:9093,controller-3:9093": node.controller_address,
        "0.0.0.0:9464": f"127.0.0.1:{free_port()}",
        "/var/lib/kafka/data": node.metadata_log_dir,
        "/etc/kafka": node.home,
        "/etc/logkeel": tmp_path,
    }
    login = {f"LOGKEEL_STORE__{name.upper()}": value for name, value in store.items()}
    keygen, doctor, run, prestart = steps("protect-a-cluster")
    with Terminal(tmp_path, own, **login) as terminal:
        sections = re.findall(
            r"```yaml\n(.*?)```", terminal.localized(page_text("protect-a-cluster")), re.DOTALL
        )
        file = tmp_path / "config.yaml"
        file.write_text(sections[0])
        terminal.follow(keygen)
        terminal.follow(doctor)

        file.write_text("".join(sections))
        terminal.follow(Step(f"{run.commands.strip()} > daemon.log 2>&1 &", ""))
        shown = "kraft, timeline 1\n… encrypted with key …\ntopics/orders, timeline 1"
        terminal.follow_patiently(Step(run.commands.replace(" run ", " status "), shown))
        terminal.follow(prestart)
        terminal.follow(Step("kill $!; wait $!", ""))

    whole = yaml.safe_load(file.read_text())
    remote = whole | {"kraft": {"remote": True}}
    polling = {name: whole[name] for name in whole.keys() - {"kraft"}} | {"metadata": True}
    polling["kafka"] = {"bootstrap_servers": whole["kafka"]["bootstrap_servers"]}
    for log, settings in {"kraft": remote, "metadata": polling}.items():
        write_config(file, settings | {"store": {"url": tmp_path / log}})
        done = logkeel("run", "--once", "--config", file).out
        assert f"{log}: timeline 1 is durable" in done and "topics/orders: timeline 1 is durable" in done


def test_a_sound_backup_passes_the_checks_and_a_damaged_one_fails(shop, tmp_path):
    store = shutil.copytree(shop.backup, tmp_path / "backup")
    *sound, damaged = steps("check-a-backup")
    with Terminal(tmp_path, STORE=store) as terminal:
        for step in sound:
            terminal.follow(step)
        (segment,) = store.glob("kraft/*/segments/*")
        segment.write_bytes(segment.read_bytes()[:-100])
        terminal.follow(damaged, status=1)


def test_a_cluster_is_cloned(shop, cluster_factory, tmp_path):
    target = cluster_factory(combined=1, properties=AUTHORIZER)
    with Terminal(tmp_path, STORE=shop.backup, TARGET=target.bootstrap_servers) as terminal:
        for step in steps("clone-a-cluster"):
            terminal.follow(step)
    assert Operator(target).read(SETTINGS) == SETTINGS
    target.wait_for_end("orders", len(RECORDS))


def test_an_accident_is_found_and_undone(shop, tmp_path):
    store, operator = shutil.copytree(shop.backup, tmp_path / "backup"), Operator(shop.kafka)
    ui, history, *rest = steps("find-an-accident")
    operator.set({RETENTION: "3600000"})
    operator.set({BILLING_READS: None})
    # `undo` vouches for a topic's records only if its backup was fresh when it was deleted.
    logkeel("run", "--once", "--store", store, *shop.options)
    shop.kafka.delete_topic("refunds")
    logkeel("run", "--once", "--store", store, *shop.options, status=None)

    def accident(output):
        return re.findall(r"offset (\d+):", output)[-3:]

    with Terminal(tmp_path, STORE=store, BROKERS=shop.kafka.bootstrap_servers) as terminal:
        terminal.follow(Step(f"{ui.commands.strip()} --listen 127.0.0.1:{free_port()} > ui.txt &", ""))
        terminal.follow_patiently(Step("cat ui.txt", ui.shown))
        (first, _, last), (own_first, _, own_last) = (
            accident(history.shown),
            accident(terminal.follow(history)),
        )
        terminal.own = {
            f"offset {first}-{last}": f"offset {own_first}-{own_last}",
            f"offset {first} ": f"offset {own_first} ",
            f"offset {first}\n": f"offset {own_first}\n",
        }
        for step in rest:
            terminal.follow(step)
    assert operator.read(SETTINGS) == SETTINGS
    shop.kafka.wait_for_end("refunds", len(RECORDS))
