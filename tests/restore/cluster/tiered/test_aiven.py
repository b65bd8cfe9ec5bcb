"""Aiven's own plugin on real Kafka, writing to a directory, and a backup that lags behind it."""

import shutil

import pytest

from tests.support.kafka.dist import OLDEST, fetch_jars
from tests.support.scenarios import tiered_cluster as t

LONG = pytest.mark.long
NEWEST_FOR_PLUGIN = "4.1.1"
"""Version 1.0.0 needs a class that Kafka 4.4 has moved."""


def segment_objects(bucket, topic, start):
    return sorted(bucket.glob(f"prod/k-{topic}-*/0/{start:020}-*"))


@pytest.mark.parametrize(
    ("release", "sealed"),
    [(NEWEST_FOR_PLUGIN, True), pytest.param(OLDEST, False, marks=LONG)],
    ids=["compressed-and-encrypted", "plain-on-3.9"],
)
def test_the_bucket_makes_up_for_what_the_backup_lacks(release, sealed, cluster_factory, tmp_path):
    bucket, lagging, bare = tmp_path / "bucket", tmp_path / "lagging", tmp_path / "bare"
    properties = t.aiven_storage(bucket, tmp_path if sealed else None)
    dist = t.with_aiven(fetch_jars(release))
    cluster = cluster_factory(dist, combined=1, dynamic=True, properties=properties)
    client = t.transactional(cluster, "shop")
    for name in ("orders", "holey"):
        cluster.create_topic(name, config=t.TIERED)
    orders, holey = t.write(cluster, "orders", "abc"), t.write(cluster, "holey", "abcdefghijk")
    assert (t.wait_tiered(cluster, "orders"), t.wait_tiered(cluster, "holey")) == (2, 10)
    t.back_up(cluster, lagging)
    shutil.copytree(lagging / "kraft", bare / "kraft")

    # The first of these is uploaded, and the marker that aborts it is only on the broker's disk.
    client.begin_transaction()
    t.send(client, "orders", "xyz")
    client.abort_transaction(200)
    assert t.wait_tiered(cluster, "orders") == 4
    t.lose_every_disk(cluster)
    for start in (0, 4, 8):
        for path in segment_objects(bucket, "holey", start):
            path.unlink()
    holey = {offset: holey[offset] for offset in (2, 3, 6, 7)}
    remote = t.objects(bucket)

    place = ["--aiven-bucket", bucket, "--aiven-prefix", "prod/k-"]
    keys = ["--aiven-key", f"one={tmp_path / 'private.pem'}"] if sealed else []
    assert "--leave-out=holey --leave-out=orders" in t.restore(bare, tmp_path / "no", status=1).err
    if sealed:
        keyless = t.restore(lagging, tmp_path / "no", *place, "--dry-run", "--json")
        reasons = [each["reason"] for each in keyless.facts("segment_unreadable")]
        assert any("encrypted with the key 'one', which was not given" in each for each in reasons)
        assert keyless.facts("aborted_may_return") == [{"partitions": ["holey-0", "orders-0"]}]
    plan = t.restore(lagging, tmp_path / "from-lagging", *place, *keys, "--json")
    assert [each["count"] for each in plan.facts("segments_found")] == [1]
    assert plan.facts("transactions_aborted") == [{"topic": "orders", "count": 1}]
    assert plan.facts("offsets_in_no_segment") == [{"partition": "holey-0", "spans": ["4 to 5", "8 to 9"]}]
    assert plan.facts("aborted_may_return") == [{"partitions": ["holey-0"]}]

    # Without its producer snapshot, the segment's own batches tell the same.
    (indexes,) = (path for path in segment_objects(bucket, "orders", 2) if path.suffix == ".indexes")
    sound = indexes.read_bytes()
    indexes.write_bytes(bytes(len(sound)))
    plan = t.restore(bare, tmp_path / "from-bare", *place, *keys, "--json")
    assert plan.facts("transactions_aborted") == [{"topic": "orders", "count": 1}]
    indexes.write_bytes(sound)

    t.boot(cluster, tmp_path / "from-bare")
    assert t.read(cluster, "orders") == orders
    assert t.read(cluster, "holey") == holey
    t.lose_every_disk(cluster)

    t.boot(cluster, tmp_path / "from-lagging")
    t.check(lagging, tmp_path / "from-lagging", cluster)
    assert t.read(cluster, "orders") == orders
    assert t.read(cluster, "orders", **{"isolation.level": "read_uncommitted"}) == orders | {3: "x"}
    assert t.read(cluster, "holey", start=4) == {6: "g", 7: "h"}
    orders |= t.write(cluster, "orders", "def")
    holey |= t.write(cluster, "holey", "lmn")
    assert (sorted(orders)[3:], sorted(holey)[4:]) == ([5, 6, 7], [10, 11, 12])
    assert (t.wait_tiered(cluster, "orders"), t.wait_tiered(cluster, "holey")) == (7, 12)
    t.let_cleanup_run(cluster, bucket)
    assert t.read(cluster, "orders") == orders
    assert t.read(cluster, "holey") == holey
    assert remote <= t.objects(bucket)
