"""Share groups, which a restore moves back as it does consumer groups."""

import struct

import pytest

from logkeel.metadata.records.ids import id_bytes
from logkeel.restore.cluster.positions.share_groups import SHARE_STATE, apply_record
from tests.support.builders.cluster_backups import batch, topic
from tests.support.builders.metadata_logs import ORDERS, an_id
from tests.support.scenarios import tiered_cluster as t

ONE_NODE = {
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
}


def test_a_cluster_without_share_groups_hears_nothing_of_them(scene):
    plan = scene.controller_log().restore("--json")
    assert plan.facts("share_offsets_lost") == plan.facts("share_offsets_stale") == []


def test_the_plan_says_when_their_offsets_are_lost_or_unreadable(scene):
    scene.controller_log(*topic(SHARE_STATE, an_id(5)))
    assert scene.restore("--dry-run", "--json").facts("share_offsets_lost") == [{"topic": SHARE_STATE}]
    key, value = snapshot("g", 9)
    scene.topic(SHARE_STATE, an_id(5)).part(batch(0, value[:-3], key))
    assert len(scene.restore("--dry-run", "--json").facts("share_offsets_stale")) == 1


def encoded(kind, group, head, ranges):
    key = struct.pack(">hh", kind, len(group)) + group.encode() + id_bytes(ORDERS) + bytes(4)
    acknowledged = b"".join(struct.pack(">qqbhx", first, last, 2, 1) for first, last in ranges)
    return key, bytes(2) + head + bytes([len(ranges) + 1]) + acknowledged + bytes(1)


def snapshot(group, start, *ranges):
    return encoded(0, group, struct.pack(">iiiqqq", 3, 2, 1, start, 7, 8), ranges)


def update(group, start, *ranges):
    return encoded(1, group, struct.pack(">iiq", 3, 1, start), ranges)


def test_nothing_at_or_past_the_end_stays_delivered(scene):
    scene.controller_log(*topic(SHARE_STATE, an_id(5)))
    scene.topic().part(*map(batch, range(5)))
    records = [
        *(snapshot("ahead", -1), update("ahead", 9), update("ahead", -1, (11, 12))),
        *(snapshot("astride", 0, (1, 1)), update("astride", 2, (3, 6)), update("astride", -1, (8, 8))),
        *(snapshot("deleted", 9), (snapshot("deleted", 9)[0], None)),
        *(snapshot("fits", 9), snapshot("fits", 2, (4, 4))),
    ]
    scene.topic(SHARE_STATE, an_id(5)).part(*(batch(n, v, k) for n, (k, v) in enumerate(records)))

    (moved,) = scene.restore("--json").facts("share_offsets_moved_back")

    states = {}
    for record in scene.records(f"{SHARE_STATE}-0"):
        apply_record(states, 0, record.key, record.value)
    assert moved["offsets"] == ["'ahead' on orders-0 from 13 to 5", "'astride' on orders-0 from 9 to 5"]
    assert {x.group: (x.start, x.reach, x.snapshot.state_epoch) for x in states.values()} == {
        "ahead": (5, 5, 2),
        "astride": (2, 5, 2),
        "fits": (2, 5, 2),
    }


@pytest.mark.long
@pytest.mark.parametrize("backed_up", [True, False])
def test_a_real_group_gets_the_next_records(backed_up, cluster_factory, tmp_path):
    cluster = cluster_factory(combined=1, properties=ONE_NODE)

    def tool(name, *options, check=True):
        asked = ["--bootstrap-server", cluster.bootstrap_servers, "--group", "workers", "--topic", "jobs"]
        return cluster.dist.run(f"org.apache.kafka.tools.consumer.{name}", *asked, *options, check=check)

    def reset():
        options = ["--reset-offsets", "--to-earliest", "--execute"]
        return "NEW-OFFSET" in tool("group.ShareGroupCommand", *options, check=False).stdout

    def read(count):
        return "".join(tool("ConsoleShareConsumer", "--max-messages", str(count)).stdout.split())

    cluster.create_topic("jobs")
    t.write(cluster, "jobs", "abcde", size=1)
    cluster.wait_for(reset, "the group to be reset")
    assert read(5) == "abcde"
    t.back_up(cluster, tmp_path / "store", ["__consumer_offsets", *[SHARE_STATE] * backed_up])
    t.lose_every_disk(cluster)
    plan = t.restore(tmp_path / "store", tmp_path / "to", "--json")
    t.boot(cluster, tmp_path / "to")
    t.write(cluster, "jobs", "wxyz", size=1)

    if backed_up:
        assert plan.facts("share_offsets_moved_back") == [{"offsets": ["'workers' on jobs-0 from 5 to 0"]}]
        assert read(2) == "wx"
    else:
        assert plan.facts("share_offsets_lost")
        cluster.wait_for(reset, "the group to be idle and reset")
        assert read(4) == "wxyz"
