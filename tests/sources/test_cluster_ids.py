"""Kafka takes any text as a cluster's id. A launcher with an unset variable formats with an empty one."""

import pytest

from tests.support.builders.backups import run
from tests.support.builders.kraft_disks import ALL_DOWN
from tests.support.cli import write_config
from tests.support.scenarios.kraft_restore import consume, produce


@pytest.mark.parametrize("cluster_id", ["", pytest.param("padded ", marks=pytest.mark.long)])
def test_any_id_is_backed_up_in_every_way_and_restored(cluster_id, cluster_factory, tmp_path):
    cluster, store = cluster_factory(combined=1, cluster_id=cluster_id), tmp_path / "store"
    node = cluster.node(1)
    cluster.create_topic("orders")
    controllers = {"bootstrap_controllers": cluster.bootstrap_controllers}
    both = controllers | {"bootstrap_servers": cluster.bootstrap_servers}
    for kafka, kraft in (
        (both, {"metadata_log_dir": node.metadata_log_dir}),
        (both, {"remote": True}),
        (controllers, {"remote": True}),
        (controllers, {"remote": True, "cluster_id": cluster_id}),
    ):
        settings = {"store": {"url": store}, "kafka": kafka, "kraft": kraft}
        config = write_config(tmp_path / "config.yaml", settings)
        run("run", "--once", "--config", config)
        run("doctor", "--config", config)
    (log,) = run("status", "--store", store, "--json").json["logs"]
    assert [timeline["cluster_id"] for timeline in log["timelines"]] == [cluster_id]

    node.wipe()
    where = ["--node-id", 1, "--to", node.metadata_log_dir, "--plan", tmp_path / "plan"]
    run("restore kraft", "--store", store, *where, *ALL_DOWN, "--yes")
    cluster.start()
    (view,) = cluster.views("orders")
    assert (view.cluster_id, view.topics[0].error_code) == (cluster_id, 0)
    produce(cluster, "orders", [b"new"])
    assert consume(cluster, "orders") == [b"new"]
