"""One voter of a living quorum loses its disk."""

import shlex

import pytest

from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import Runbook, at

TOOLS = {
    "kafka-storage.sh": "kafka.tools.StorageTool",
    "kafka-metadata-quorum.sh": "org.apache.kafka.tools.MetadataQuorumCommand",
}
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("release", "dynamic"),
    [
        ("kafka_dist", True),
        pytest.param("kafka_dist", False, marks=LONG),
        pytest.param("oldest_kafka_dist", True, marks=LONG),
        pytest.param("oldest_kafka_dist", False, marks=LONG),
    ],
)
def test_the_restore_is_refused_and_its_steps_bring_the_voter_back(
    release, dynamic, request, cluster_factory, daemon_factory, tmp_path
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=3, dynamic=dynamic)
    store, (lost, survivor) = tmp_path / "store", cluster.followers()
    daemon = daemon_factory(kraft_restore.sidecar(lost, store))
    cluster.change_metadata()
    daemon.wait_synced()
    daemon.wait_for(lambda: any(store.rglob(f"*node-{lost.id}.context")), "the first disk to be on record")
    cluster.wait_caught_up()
    lost.wipe()

    addresses = ["--bootstrap-controllers", cluster.bootstrap_controllers]
    refused = kraft_restore.restore(store, lost, "--plan", tmp_path / "plan", *addresses, "--json", status=1)
    assert refused.facts("quorum_alive")
    assert not lost.metadata_log_dir.exists() and not (tmp_path / "plan").exists()
    book = Runbook("lost-disk.md", STORE=store, CONTROLLERS=cluster.bootstrap_controllers)
    advice = book.next(status=1, **at(lost)).err
    assert not book.left
    if "has NOT caught up" in advice:  # the other follower has stalled: wait, as it advises
        cluster.wait_caught_up()
        advice = book.again(status=1).err
    assert f"{'dynamic' if dynamic else 'static'} quorum" in advice and "The majority has caught up" in advice

    for words in (shlex.split(line) for line in advice.splitlines() if line.lstrip().startswith("kafka-")):
        arguments = [lost.write_config() if word == "server.properties" else word for word in words[1:]]
        cluster.dist.run(TOOLS[words[0]], *arguments)
        if "format" in words:
            lost.start()
            cluster.wait_ready()
            cluster.wait_caught_up()

    voters = cluster.wait_caught_up().voters
    assert sorted(voters) == [1, 2, 3]
    assert not dynamic or voters[lost.id].directory_id == lost.directory_id
    survivor.kill()
    cluster.change_metadata()
    daemon.wait_for(
        lambda: daemon.metric("last_disk_change_timestamp_seconds"), "the new disk to be reported"
    )
    assert daemon.metric("timeline", log="kraft") == 1
