"""A cluster without tiered storage, rebuilt as of an earlier moment, and the daemon that goes on after it."""

import pytest

from logkeel.base.times import iso_time
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.kafka.topic_capture import consume, stored
from tests.support.scenarios import tiered_cluster as t


@pytest.mark.parametrize("nodes", [1, pytest.param(3, marks=pytest.mark.long)])
async def test_the_daemon_stores_reissued_offsets_in_new_timelines(
    nodes, cluster_factory, daemon_factory, tmp_path
):
    store, to = tmp_path / "store", tmp_path / "restored"
    cluster = cluster_factory(combined=nodes, dynamic=nodes > 1, log_dirs=2)
    cluster.create_topic("state", replication_factor=nodes)
    daemon = daemon_factory(t.capture(cluster, store, ["state"]))
    kept = t.write(cluster, "state", "ab", size=10)
    client = t.transactional(cluster, "writer")
    client.begin_transaction()
    t.send(client, "state", ["open at the cut"], size=20)
    daemon.wait_synced("topics/state")
    moment = iso_time(moment_between_changes(cluster))
    cluster.create_topic("later")
    client.commit_transaction(200)
    cluster.wait_for(lambda: len(t.read(cluster, "state")) == 3, "the commit")
    daemon.wait_synced("topics/state")
    daemon.wait_synced("kraft")
    daemon.terminate()
    t.lose_every_disk(cluster)

    # The abort marker takes the offset of the commit marker, so the log is as long as its backup.
    layout = ["--log-dirs", "1=3", "--separate-metadata", 1]
    plan = t.restore(store, to, "--at", moment, *layout, "--json")
    assert plan.facts("transactions_aborted") == [{"topic": "state", "count": 1}]
    t.boot(cluster, to)
    t.check(store, to, cluster)
    assert t.read(cluster, "state") == kept
    assert "later" not in cluster.admin().list_topics(timeout=200).topics

    daemon = daemon_factory(t.capture(cluster, store, ["state"]))
    for log in ("topics/state", "kraft"):
        daemon.wait_synced(log)
        assert daemon.metric("timeline", log=log) == 2
    assert t.write(cluster, "state", "c", size=10) == {4: "c"}
    daemon.wait_synced("topics/state")
    assert await stored(store, "state", 2) == consume(cluster.bootstrap_servers, "state")
    assert len(await stored(store, "state", 1)) == 3
