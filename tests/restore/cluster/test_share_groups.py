"""Share groups, whose offsets a restore leaves to the operator."""

import pytest
from logkeel.restore.cluster.group_offsets import SHARE_STATE

from tests.support.builders.cluster_backups import batch, topic
from tests.support.builders.metadata_logs import an_id
from tests.support.scenarios import tiered_cluster as t

ONE_NODE = {
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
}


def test_a_cluster_without_share_groups_hears_nothing_of_them(scene):
    plan = scene.controller_log().restore("--json")
    assert plan.facts("share_offsets_lost") == plan.facts("share_offsets_stale") == []


def test_the_plan_says_what_becomes_of_their_offsets(scene):
    scene.controller_log(*topic(SHARE_STATE, an_id(5)))
    assert scene.restore("--dry-run", "--json").facts("share_offsets_lost") == [{"topic": SHARE_STATE}]
    scene.topic(SHARE_STATE, an_id(5)).part(batch(0))
    assert scene.restore("--dry-run", "--json").facts("share_offsets_stale") == [{"topic": SHARE_STATE}]


@pytest.mark.long
@pytest.mark.parametrize("include", [None, ["__consumer_offsets", SHARE_STATE]], ids=["lost", "backed-up"])
def test_the_advised_reset_lets_a_group_read_again(include, cluster_factory, tmp_path):
    cluster = cluster_factory(combined=1, properties=ONE_NODE)

    def tool(name, *options, check=True):
        asked = ["--bootstrap-server", cluster.bootstrap_servers, "--group", "workers", "--topic", "jobs"]
        return cluster.dist.run(f"org.apache.kafka.tools.consumer.{name}", *asked, *options, check=check)

    def reset():
        options = ["--reset-offsets", "--to-earliest", "--execute"]
        return "NEW-OFFSET" in tool("group.ShareGroupCommand", *options, check=False).stdout

    def read_all(labels):
        t.write(cluster, "jobs", labels, size=1)
        cluster.wait_for(reset, "the group to be idle and reset")
        assert tool("ConsoleShareConsumer", "--max-messages", str(len(labels))).stdout.split() == list(labels)

    cluster.create_topic("jobs")
    read_all("abcde")
    t.back_up(cluster, tmp_path / "store", include)
    t.lose_every_disk(cluster)
    assert "kafka-share-groups.sh --reset-offsets" in t.restore(tmp_path / "store", tmp_path / "to").out
    t.boot(cluster, tmp_path / "to")
    read_all("xy")
