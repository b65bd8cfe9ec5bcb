"""A bucket that still holds the segments of a history that a restore has given up."""

import pytest

from logkeel.formats.topics.context import TieredTopic
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, encode_remote
from tests.restore.cluster.tiered.test_aiven import NEWEST_FOR_PLUGIN
from tests.restore.cluster.tiered.test_topics import put_in_bucket
from tests.support.builders.cluster_backups import LATE, METADATA_ID, TIERED_ORDERS, batch, segment, uploaded
from tests.support.builders.metadata_logs import ORDERS, partition
from tests.support.kafka.dist import fetch_jars
from tests.support.scenarios import tiered_cluster as t
from tests.support.scenarios.topic_restore import moment

KEPT, ABANDONED = segment(0, 10), segment(10, 20)
RESTORED_EPOCH = 1001
ONE_OF_ORDERS = [{"count": 1, "partitions": ["orders-0"]}]


def restored_once(scene):
    """Returns the option for the bucket."""
    scene.controller_log(*TIERED_ORDERS, partition(ORDERS, leader_epoch=RESTORED_EPOCH))
    put_in_bucket(scene, KEPT)
    return put_in_bucket(scene, ABANDONED)


def rebuilt_metadata(scene):
    watched = {"orders": TieredTopic(topic_id=ORDERS, log_starts={0: 0})}
    return scene.topic(METADATA_TOPIC, METADATA_ID, opened_at=LATE, tiered=watched)


def tell(stored, of, start=0):
    stored.part(*(batch(offset, encode_remote(each)) for offset, each in enumerate(uploaded(of), start)))


def test_what_an_earlier_restore_left_out_does_not_return(scene):
    bucket = restored_once(scene)
    tell(rebuilt_metadata(scene), KEPT)
    plan = scene.restore(*bucket, "--json")
    assert plan.facts("segments_abandoned") == ONE_OF_ORDERS
    assert [each["count"] for each in plan.facts("segments_found")] == [0]
    assert scene.announced() == [(0, 10)]


@pytest.mark.parametrize("epoch", [0, RESTORED_EPOCH])
def test_what_the_restored_cluster_uploaded_after_its_backups_end_returns(scene, epoch):
    bucket = restored_once(scene)
    tell(rebuilt_metadata(scene), KEPT)
    put_in_bucket(scene, segment(10, 15, {epoch: 10}, at=LATE + 1))
    scene.restore(*bucket)
    assert scene.announced() == [(0, 10), (10, 15)]


@pytest.mark.parametrize("backup", ["none", "empty", "with a gap"])
def test_without_a_whole_backup_of_the_metadata_the_segments_stay_and_the_plan_warns(scene, backup):
    bucket = restored_once(scene)
    if backup != "none":
        stored = rebuilt_metadata(scene)
        if backup == "with a gap":
            stored.gap(0, 2)
            tell(stored, KEPT, start=2)
    (doubtful,) = scene.restore(*bucket, "--json").facts("segments_doubtful")
    assert doubtful["partitions"] == ["orders-0"]
    assert scene.announced() == [(0, 10), (10, 20)]


def test_a_restore_that_is_done_over_takes_no_segment_of_the_first_attempt(scene):
    scene.controller_log(*TIERED_ORDERS).remote_metadata(*uploaded(KEPT, ABANDONED))
    scene.controller_log(*TIERED_ORDERS, number=2, opened_at=LATE)
    for each in (KEPT, ABANDONED, segment(10, 12, {RESTORED_EPOCH: 10}, at=LATE)):
        bucket = put_in_bucket(scene, each)
    assert (
        scene.restore(*bucket, "--timeline", 1, "--json").facts("segments_of_later_restore") == ONE_OF_ORDERS
    )
    assert scene.announced() == [(0, 10), (10, 20)]
    assert scene.state.topics[ORDERS].partitions[0].leader_epoch == RESTORED_EPOCH + 1000


@pytest.mark.long
def test_a_rewound_cluster_that_is_lost_again_stays_rewound(cluster_factory, tmp_path):
    store, bucket = tmp_path / "store", tmp_path / "bucket"
    dist = t.with_aiven(fetch_jars(NEWEST_FOR_PLUGIN))
    cluster = cluster_factory(dist, combined=1, properties=t.aiven_storage(bucket, None))
    place = ["--aiven-bucket", bucket, "--aiven-prefix", "prod/k-"]
    cluster.create_topic("orders", config=t.TIERED)
    t.write(cluster, "orders", "abc")
    assert t.wait_tiered(cluster, "orders") == 2
    at = moment()
    t.write(cluster, "orders", "wxyz")
    assert t.wait_tiered(cluster, "orders") == 6
    t.back_up(cluster, store)
    t.lose_every_disk(cluster)

    t.restore(store, tmp_path / "first", "--at", at, *place)
    t.boot(cluster, tmp_path / "first")
    t.check(store, tmp_path / "first", cluster)
    assert t.read(cluster, "orders") == {0: "a", 1: "b"}
    t.back_up(cluster, store)
    t.lose_every_disk(cluster)

    plan = t.restore(store, tmp_path / "second", "--timeline", 2, *place, "--json")
    assert plan.facts("segments_abandoned") == [{"count": 2, "partitions": ["orders-0"]}]
    t.boot(cluster, tmp_path / "second")
    t.check(store, tmp_path / "second", cluster)
    assert t.read(cluster, "orders") == {0: "a", 1: "b"}
