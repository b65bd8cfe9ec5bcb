"""What a rewind leaves as it last was, since data depends on it."""

import pytest

from logkeel.metadata.describe.diff import disagreements
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.snapshot import load_snapshot
from logkeel.restore.kraft.planner import finished_state
from tests.support.builders.kraft_disks import draft, founding, said, stored
from tests.support.builders.metadata_logs import ORDERS, an_id, config
from tests.support.kafka.admin import alter_config
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.scenarios import kraft_restore
from tests.support.scenarios import tiered_cluster as t

TIERING = config("remote.storage.enable", "true")


async def test_a_topic_stays_tiered_and_its_other_settings_go_back(tmp_path):
    store = await stored(tmp_path, (*founding(), TIERING, config("retention.ms", "1")))
    drafted = await draft(store, before_offset=7)
    assert finished_state(drafted.finish()).config_values(2, "orders") == {"remote.storage.enable": "true"}
    assert said(drafted)["tiering_kept"]["topic"] == "orders"
    assert len(drafted.plan.undone) == 1


async def test_a_topic_that_was_compacted_stays_tiered_and_keeps_every_record(tmp_path):
    policies = config("cleanup.policy", "compact"), config("cleanup.policy", "delete")
    drafted = await draft(await stored(tmp_path, (*founding(), *policies, TIERING)), before_offset=8)
    assert finished_state(drafted.finish()).config_values(2, "orders") == {
        "remote.storage.enable": "true",
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
    }


async def test_directories_are_not_kept_for_a_version_that_cannot_store_them(tmp_path):
    upgrade = r.FeatureLevelRecord(name="metadata.version", feature_level=21)
    placed = r.PartitionChangeRecord(partition_id=0, topic_id=ORDERS, directories=(an_id(1), an_id(2)))
    drafted = await draft(await stored(tmp_path, (*founding(level=14), upgrade, placed)), before_offset=7)
    written = load_snapshot(drafted.finish().snapshot, end_offset=drafted.plan.far.offset).state
    assert list(disagreements(drafted.state, written)) == []


@pytest.mark.long
def test_records_that_were_tiered_after_the_cut_are_still_served(kafka_dist, cluster_factory, tmp_path):
    store, plan, bucket = tmp_path / "store", tmp_path / "plan", tmp_path / "bucket"
    dist = kafka_dist.with_local_tiered_storage()
    cluster = cluster_factory(dist, combined=1, properties=t.local_storage(bucket))
    cluster.create_topic("events", config={"segment.bytes": 2**20})
    t.write(cluster, "events", "abcdefg")
    moment = moment_between_changes(cluster)
    alter_config(cluster, "topic", "events", "remote.storage.enable", "true")
    alter_config(cluster, "topic", "events", "local.retention.bytes", "1")
    assert t.wait_tiered(cluster, "events") == 6
    t.back_up(cluster, store, ())
    (node,) = cluster.nodes
    node.stop()

    kept = kraft_restore.set_log_aside(node, tmp_path / "kept")
    kraft_restore.restore(store, node, "--at", moment, "--plan", plan, "--salvage", kept)
    cluster.start()
    kraft_restore.finish(cluster, "--store", store, "--plan", plan)
    assert t.read(cluster, "events") == dict(enumerate("abcdefg"))
