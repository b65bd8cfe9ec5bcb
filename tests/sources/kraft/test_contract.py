"""What both KRaft sources promise, on real Kafka.

Each scenario runs the sources side by side on one cluster, with a store each, and holds both to the same
assertions.
"""

import itertools
import signal

import pytest

from logkeel.formats.kafka.batch import walk
from tests.support.builders.metadata_logs import log_of
from tests.support.cli import logkeel
from tests.support.kafka.dist import NEWEST, OLDEST
from tests.support.kafka.divergence import diverge

SOURCES = ("files", "remote")
RELEASES = pytest.mark.parametrize(
    "release",
    [
        pytest.param("kafka_dist", id=NEWEST),
        pytest.param("oldest_kafka_dist", id=OLDEST, marks=pytest.mark.long),
    ],
)
FREQUENT_SNAPSHOTS = {
    # No-ops alone take minutes to reach this, so daemons start while offset 0 is still served.
    "metadata.log.max.record.bytes.between.snapshots": 32768,
    "metadata.log.segment.ms": 1000,
}


class Capture:
    """One daemon, and what its store holds."""

    def __init__(self, name, daemon, store):
        self.name, self.daemon, self.store = name, daemon, store
        self._exports = itertools.count()

    def __repr__(self):
        return self.name

    def stop(self):
        self.daemon.wait_synced()
        assert self.daemon.terminate() == 0

    def timelines(self):
        (log,) = logkeel("status", "--json", "--store", self.store).json["logs"]
        return log["timelines"]

    def export(self, *options):
        folder = self.daemon.config.parent / f"export-{next(self._exports)}"
        logkeel("export", "kraft", "--format", "segments", "--to", folder, "--store", self.store, *options)
        return folder

    def objects(self, timeline):
        (folder,) = (self.store / "kraft").glob(f"*{timeline}")
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def stored_snapshots(self):
        return sorted(int(path.name.partition("_")[0]) for path in self.store.rglob("*.snapshot"))


@pytest.fixture
def capture(daemon_factory, tmp_path):
    def start(source, cluster, node, store=None):
        store = tmp_path / f"store-{store or source}"
        place = {"remote": True} if source == "remote" else {"metadata_log_dir": node.metadata_log_dir}
        config = {
            "store": {"url": store},
            "kafka": {"bootstrap_controllers": cluster.bootstrap_controllers},
            "kraft": place,
            "archive": {"gap_wait": "100ms"},
        }
        return Capture(f"{source} into {store.name}", daemon_factory(config), store)

    return start


def batches_of(log):
    return {header.base_offset: bytes(batch) for header, batch in walk(log, allow_torn_tail=True)}


def snapshots_of(node):
    return {int(path.name[:20]): path for path in node.metadata_partition_dir.glob("*.checkpoint")}


def change_until_snapshot(cluster, node):
    """Returns the offset of a snapshot that lies past all that is committed now."""
    end = cluster.quorum().high_watermark

    def passed():
        cluster.change_metadata(*(f"filler-{end}-{next(names)}" for _ in range(200)))
        return max(snapshots_of(node), default=0) > end

    names = itertools.count()
    cluster.wait_for(passed, "a snapshot")
    return max(snapshots_of(node))


def sync(*captures):
    for each in captures:
        each.daemon.wait_synced()


@RELEASES
@pytest.mark.long
def test_under_churn_and_leader_kills_the_export_is_the_committed_log(
    request, release, cluster_factory, capture
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=3, dynamic=True)
    captures = [capture(source, cluster, cluster.leader()) for source in SOURCES]
    sync(*captures)
    with cluster.churn() as churn:
        for _ in range(2):
            wanted = len(churn.acknowledged) + 10
            cluster.wait_for(lambda wanted=wanted: len(churn.acknowledged) >= wanted, "changes")
            cluster.leader().kill()
            cluster.change_metadata()
            cluster.start()
    for each in captures:
        each.stop()

    quorum = cluster.wait_caught_up()
    assert not quorum.observers
    committed = cluster.node(quorum.leader_id).metadata_log_bytes()
    for each in captures:
        exported = log_of(each.export())
        assert exported == committed[: len(exported)], each
        assert all(name.encode() in exported for name in churn.acknowledged), each
        assert [(t["gaps"], t["missing"], t["cluster_id"]) for t in each.timelines()] == [
            ([], [], cluster.cluster_id)
        ]


@pytest.mark.long
def test_capture_goes_on_past_a_frozen_leader(any_kafka_dist, cluster_factory, capture):
    cluster = cluster_factory(any_kafka_dist, controllers=3)
    captures = [capture(source, cluster, cluster.followers()[0]) for source in SOURCES]
    sync(*captures)
    cluster.leader().pause()
    last = cluster.change_metadata()
    for each in captures:
        each.stop()

    for each in captures:
        exported = log_of(each.export())
        assert cluster.leader().metadata_log_bytes().startswith(exported), each
        assert last.encode() in exported, each


@RELEASES
def test_a_divergent_suffix_never_reaches_the_store(request, release, cluster_factory, capture):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=3)
    watched = cluster.leader()
    captures = [capture(source, cluster, watched) for source in SOURCES]
    sync(*captures)
    divergence = diverge(cluster)
    if divergence.node is not watched:
        captures.append(capture("files", cluster, divergence.node, store="late"))
    # By now the suffix lies below the high watermark, and the file source has heard so.
    stuck = (captures[0] if divergence.node is watched else captures[-1]).daemon
    stuck.wait_for(
        lambda: (
            stuck.metric("durability_lag_offsets", log="kraft")
            or any("no batch of the leader's epoch" in event["event"] for event in stuck.events())
        ),
        "the diverged node to be seen lagging",
    )
    cluster.start()
    last = cluster.change_metadata()
    for each in captures:
        each.stop()

    committed = cluster.node(cluster.wait_caught_up().leader_id).metadata_log_bytes()
    assert divergence.marker not in committed
    for each in captures:
        exported = log_of(each.export())
        assert exported == committed[: len(exported)], each
        assert last.encode() in exported, each
        logkeel("verify", "--store", each.store)


@RELEASES
@pytest.mark.long
def test_a_log_replaced_by_a_snapshot_leaves_a_gap_with_a_base_unless_a_peer_has_filled_it(
    request, release, cluster_factory, capture
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=3, properties=FREQUENT_SNAPSHOTS)
    leader, followers = cluster.leader(), cluster.followers()
    alone = [capture(source, cluster, followers[0]) for source in SOURCES]
    peer = capture("files", cluster, leader, store="shared")
    for each in alone:
        each.stop()
    change_until_snapshot(cluster, leader)
    history = batches_of(leader.metadata_log_bytes())
    # A node with an empty disk starts from its leader's snapshot. Then one of these two must lead.
    for node in followers:
        node.wipe()
        node.format()
        cluster.start()
        cluster.wait_for(lambda node=node: min(batches_of(node.metadata_log_bytes()), default=0), "a fetch")
        cluster.wait_caught_up()
    peer.stop()
    leader.kill()
    history |= batches_of(leader.metadata_log_bytes())
    last = cluster.change_metadata()

    for each in alone:
        each.daemon.start()
    helped = [capture(source, cluster, followers[0], store="shared") for source in SOURCES]
    for each in *alone, *helped:
        each.stop()

    cluster.wait_caught_up()
    for node in followers:
        history |= batches_of(node.metadata_log_bytes())
    for each in alone:
        (timeline,) = each.timelines()
        (gap,) = timeline["gaps"]
        assert timeline["restorable"][-1]["start"] == gap["ranges"][0]["end"], each
        assert timeline["restorable"][-1]["end"] == timeline["position"], each
        exported = log_of(each.export())
        assert batches_of(exported).items() <= history.items(), each
        assert last.encode() in exported, each
    (timeline,) = peer.timelines()
    assert (timeline["gaps"], timeline["missing"]) == ([], [])
    exported = log_of(peer.export())
    assert b"".join(batch for _, batch in sorted(history.items())).startswith(exported)
    assert last.encode() in exported


@RELEASES
def test_rolled_segments_and_each_new_snapshot_are_captured(request, release, cluster_factory, capture):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, properties=FREQUENT_SNAPSHOTS)
    (node,) = cluster.nodes
    captures = [capture(source, cluster, node) for source in SOURCES]
    sync(*captures)
    for _ in range(2):
        offset = change_until_snapshot(cluster, node)
        for each in captures:
            each.daemon.wait_for(
                lambda each=each, offset=offset: max(each.stored_snapshots(), default=0) >= offset,
                "the snapshot to be stored",
            )
    cluster.wait_for(lambda: len(list(node.metadata_partition_dir.glob("*.log"))) > 2, "rolls")
    last = cluster.change_metadata()
    for each in captures:
        each.stop()

    for each in captures:
        folder = each.export()
        assert node.metadata_log_bytes().startswith(log_of(folder)), each
        assert last.encode() in log_of(folder), each
        exported = {path.name: path.read_bytes() for path in folder.rglob("*.checkpoint")}
        assert len(exported) >= 2, each
        assert exported == {name: (node.metadata_partition_dir / name).read_bytes() for name in exported}
        logkeel("verify", "--store", each.store)


@pytest.mark.long
def test_prefix_deletion_costs_a_running_daemon_nothing_and_a_stopped_one_a_gap(
    any_kafka_dist, cluster_factory, capture
):
    """Kafka looks for old segments once a minute."""
    properties = FREQUENT_SNAPSHOTS | {"metadata.max.retention.bytes": 1}
    cluster = cluster_factory(any_kafka_dist, controllers=1, properties=properties)
    (node,) = cluster.nodes
    running = [capture(source, cluster, node) for source in SOURCES]
    stopped = [capture(source, cluster, node, store=f"stopped-{source}") for source in SOURCES]
    for each in stopped:
        each.stop()
    sync(*running)
    node.stop()  # so that the log has several epochs, and the minute starts again
    cluster.start()
    for _ in range(3):
        segments = len(list(node.metadata_partition_dir.glob("*.log")))
        cluster.wait_for(
            lambda n=segments: len(list(node.metadata_partition_dir.glob("*.log"))) > n, "a roll"
        )
        change_until_snapshot(cluster, node)
    cluster.wait_for(lambda: not (node.metadata_partition_dir / f"{0:020}.log").exists(), "a deletion")
    node.stop()  # the leader's epoch is now above that of the snapshot where its log starts
    history = batches_of(b"".join(path.read_bytes() for path in node.metadata_partition_dir.glob("*.log*")))
    cluster.start()
    last = cluster.change_metadata()
    for each in stopped:
        each.daemon.start()
    fresh = [capture(source, cluster, node, store=f"fresh-{source}") for source in SOURCES]
    for each in *running, *stopped, *fresh:
        each.stop()

    history |= batches_of(node.metadata_log_bytes())
    for each in running:
        exported = log_of(each.export())
        assert b"".join(batch for _, batch in sorted(history.items())).startswith(exported), each
    for each in *running, *stopped, *fresh:
        (timeline,) = each.timelines()
        assert len(timeline["gaps"]) == (each in stopped), each
        window = timeline["restorable"][-1]
        assert window["start"] == (0 if each in running else min(snapshots_of(node))), each
        assert window["end"] == timeline["position"], each
        exported = log_of(each.export())
        assert batches_of(exported).items() <= history.items(), each
        assert last.encode() in exported, each


@RELEASES
@pytest.mark.parametrize("overtaken", [False, True], ids=["shorter log", "longer log"])
def test_a_cluster_wiped_under_the_same_id_opens_timeline_2_and_leaves_timeline_1_alone(
    request, release, overtaken, cluster_factory, capture
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1)
    (node,) = cluster.nodes
    captures = [capture(source, cluster, node) for source in SOURCES]
    before = cluster.change_metadata(*(f"before-{index}" for index in range(50)))
    sync(*captures)
    if overtaken:  # offsets and epochs will look like those of a cluster that simply went on
        for each in captures:
            each.daemon.process.send_signal(signal.SIGSTOP)
    node.kill()
    old_log, old_objects = node.metadata_log_bytes(), [each.objects(1) for each in captures]
    node.wipe()
    node.format()
    cluster.start()
    for index in range(len(batches_of(old_log)) + 50 if overtaken else 1):
        after = cluster.change_metadata(f"after-{index}")
    for each in captures:
        each.daemon.process.send_signal(signal.SIGCONT)
        each.daemon.wait_for(lambda each=each: each.daemon.metric("timeline", log="kraft") == 2, "timeline 2")
        each.stop()

    for each, objects in zip(captures, old_objects, strict=True):
        assert objects.items() <= each.objects(1).items(), each
        first, second = log_of(each.export("--timeline", 1)), log_of(each.export("--timeline", 2))
        assert old_log.startswith(first) and before.encode() in first, each
        assert node.metadata_log_bytes().startswith(second) and after.encode() in second, each


@RELEASES
def test_a_file_daemon_and_a_remote_daemon_share_one_timeline(request, release, cluster_factory, capture):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1)
    (node,) = cluster.nodes
    both = [capture(source, cluster, node, store="shared") for source in SOURCES]
    names = []
    for absent, present in both, both[::-1]:
        sync(*both)
        absent.daemon.kill()
        names.append(cluster.change_metadata())
        sync(present)
        absent.daemon.start()
    for each in both:
        each.stop()

    (timeline,) = both[0].timelines()
    assert (timeline["gaps"], timeline["missing"]) == ([], [])
    exported = log_of(both[0].export())
    assert node.metadata_log_bytes().startswith(exported)
    assert all(name.encode() in exported for name in names)
    logkeel("verify", "--store", both[0].store)
