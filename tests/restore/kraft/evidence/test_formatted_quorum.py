"""A launcher formats the lost controller with the cluster's id, and a broker is restarted under it."""

import pytest

from tests.support.cli import logkeel, write_config
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import Runbook, at, codes, consume, produce

VALUES = [b"%d" % number for number in range(20)]


def doctor(config):
    checks = logkeel("doctor", "--json", "--config", config, status=None).json["checks"]
    return [each["detail"] for each in checks if each["name"] == "kraft.formatted"]


@pytest.mark.parametrize(
    ("release", "salvaged"),
    [
        ("kafka_dist", False),
        *(pytest.param(each, True, marks=pytest.mark.long) for each in ("kafka_dist", "oldest_kafka_dist")),
    ],
)
def test_everything_says_so_and_the_runbook_brings_the_records_back(
    release, salvaged, request, cluster_factory, daemon_factory, tmp_path
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, brokers=1)
    store, plan, node, broker = tmp_path / "store", tmp_path / "plan", cluster.node(1), cluster.node(101)
    config = write_config(tmp_path / "config.yaml", kraft_restore.sidecar(node, store))
    daemon = daemon_factory(kraft_restore.sidecar(node, store))
    produce(cluster, cluster.create_topic("orders"), VALUES)
    daemon.wait_synced()
    assert doctor(config) == []
    daemon.kill()
    broker.kill()
    node.wipe()
    node.format()
    for _ in range(2):  # its second start takes it above the broker's epoch
        node.kill()
        node.start()
        cluster.wait_ready()

    # No daemon has seen it yet.
    assert "was formatted" in doctor(config)[0]
    refused = kraft_restore.restore(store, node, "--json", status=1)
    assert codes(refused.json["refusals"]) == ["quorum_formatted"]
    assert "formatted-quorum.md" in refused.err and "not lost its disk" not in refused.err

    cluster.start()
    assert list(broker.log_dirs[0].glob("orders-0.*-stray"))
    daemon.start().wait_synced()
    daemon.kill()
    assert "timeline 2" in doctor(config)[0]
    assert logkeel("status", "--store", store, "--json").json["formatted_timeline"] == 2
    assert "the quorum was formatted" in logkeel("drill", "--store", store, status=1).out
    assert kraft_restore.restore(store, node, "--json", status=1).facts("quorum_formatted")

    cluster.close()
    kraft_restore.set_log_aside(node, tmp_path / "kept")
    assert "which restores timeline 1" in kraft_restore.restore(store, node, status=2).err
    book = Runbook(
        "formatted-quorum.md",
        STORE=store,
        PLAN=plan,
        TIMELINE=1,
        CONTROLLERS=cluster.bootstrap_controllers,
        BROKERS=cluster.bootstrap_servers,
        BROKER_DIR=broker.log_dirs[0],
    )
    book.next(status=None)
    printed = book.next(*(["--salvage", broker.log_dirs[0]] if salvaged else []), **at(node)).out
    assert ("mv -T" in printed) == salvaged
    book.on_each([])

    # The operator starts the broker and forgets the renames.
    cluster.start()
    held = kraft_restore.finish(cluster, "--json", status=1).json["checks"]
    assert [each["name"] for each in held] == ["held.short" if salvaged else "held.set_aside"]
    broker.stop()
    assert kraft_restore.run_renames(book.next(status=1).out) == 2
    cluster.start()
    book.finish(cluster)
    daemon.start().wait_synced()
    assert doctor(config) == []
    logkeel("drill", "--store", store)
    # Retention would take a renamed directory's records for ancient, if its time index were not rebuilt.
    produce(cluster, cluster.create_topic("expiring", config={"retention.ms": 1}), VALUES)
    cluster.wait_for(lambda: not consume(cluster, "expiring"), "retention to run")
    assert consume(cluster, "orders") == VALUES
