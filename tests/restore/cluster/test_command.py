"""Nodes' directories, the plan file, and wrong usage."""

import json

import pytest

from logkeel.base.staged_files import STAGE_PREFIX
from logkeel.formats.kafka.kraft_files import parse_node_identity
from logkeel.metadata.records import definitions as r
from tests.support.builders.backups import files_in, flip, run
from tests.support.builders.cluster_backups import TIERED_ORDERS, batch, segment, uploaded
from tests.support.builders.kraft_disks import ALL_DOWN, LATE_TOPIC, founding
from tests.support.builders.metadata_logs import ORDERS, an_id, broker, partition, voter


def identities(scene):
    found = {str(path.parent.relative_to(scene.to)): path for path in scene.to.rglob("meta.properties")}
    return {name: parse_node_identity(path.read_bytes()).directory_id for name, path in found.items()}


def test_brokers_keep_their_directories_and_replicas_stay_in_them(scene):
    one, two, three = map(an_id, (501, 502, 503))
    disks = broker(1, log_dirs=(one, two)), broker(2, log_dirs=(three,))
    scene.controller_log(*disks, partition(ORDERS, directories=(two, an_id(599)))).topic().part(batch(0))
    scene.restore()
    assert identities(scene).items() >= {"node-1/log-1": one, "node-1/log-2": two, "node-2": three}.items()
    assert scene.replica().parent.name == "log-2"
    assert scene.state.topics[ORDERS].partitions[0].directories == (two, three)


@pytest.mark.parametrize(("registered", "first"), [((700, 811), "log-1"), ((700,), "metadata")])
def test_a_combined_voter_has_its_metadata_log_in_the_directory_with_its_id(scene, registered, first):
    quorum = r.KRaftVersionRecord(version=0, kraft_version=1), r.VotersRecord(version=0, voters=(voter(11),))
    scene.controller_log(broker(11, log_dirs=tuple(map(an_id, registered))), base=(*quorum, *founding()))
    scene.restore()
    assert identities(scene)[f"node-11/{first}"] == voter(11).voter_directory_id
    assert [path.parent.name for path in scene.to.rglob("__cluster_metadata-0")] == [first]


def test_a_broker_that_holds_replicas_is_written_although_it_is_not_registered(scene):
    scene.controller_log(r.UnregisterBrokerRecord(broker_id=2, broker_epoch=5)).topic().part(batch(0))
    scene.restore()
    assert files_in(scene.replica(node=2)) == files_in(scene.replica(node=1))


def test_hosts_that_follow_one_plan_write_what_a_single_run_does(scene):
    scene.controller_log(*TIERED_ORDERS).remote_metadata(*uploaded(segment(0, 1)))
    stored = scene.topic()
    stored.part(batch(0), batch(1, producer=7))
    scene.restore("--log-dirs", "1=2")
    stored.part(batch(2))
    for node in (1, 2, 11):
        scene.restore("--plan", scene.to / "plan.json", "--node-id", node, to=scene.folder / f"host-{node}")
        written = files_in(scene.folder / f"host-{node}")
        assert written == {
            name: data for name, data in files_in(scene.to).items() if name.startswith(f"node-{node}/")
        }


def test_nothing_is_written_if_any_directory_is_taken(scene):
    (scene.to / "node-2").mkdir(parents=True)
    (scene.to / "node-2" / "precious").write_text("x")
    assert "nothing is overwritten" in scene.controller_log().restore(status=1).err
    assert files_in(scene.to) == {"node-2/precious": b"x"}


def test_what_an_interrupted_restore_left_is_named(scene):
    (scene.to / "node-2" / f"{STAGE_PREFIX}x").mkdir(parents=True)
    assert "left from an interrupted restore" in scene.controller_log().restore(status=1).err
    assert files_in(scene.to) == {}


@pytest.mark.parametrize(("option", "later"), [("--drop-offset", True), ("--before-offset", False)])
def test_the_advice_about_a_poison_record_can_be_followed(scene, option, later):
    scene.controller_log(partition(an_id(404)), *LATE_TOPIC).topic().part(batch(0))
    assert option in scene.refused()
    plan = scene.restore(option, 7, "--json")
    assert (bool(plan.facts("dropped")), "late" in scene.state.topic_ids) == (later, later)
    assert files_in(scene.replica())
    scene.restore("--plan", scene.to / "plan.json", "--node-id", 1, to=scene.folder / "host")
    assert files_in(scene.folder / "host" / "node-1") == files_in(scene.to / "node-1")


def test_a_failure_while_writing_leaves_no_node_that_could_start(scene):
    part = scene.controller_log().topic().part(batch(0))
    plan = scene.folder / "plan.json"
    scene.restore("--plan", plan, "--node-id", 11)
    part.unlink()
    assert "make a new plan" in scene.restore("--plan", plan, "--node-id", 1, status=1).err
    assert not (scene.to / "node-1").exists()


def test_a_host_that_reads_other_records_than_the_plan_saw_writes_nothing(scene):
    stored = scene.controller_log().topic()
    parts = [stored.part(batch(offset)) for offset in range(3)]
    plan = ["--plan", scene.folder / "plan.json"]
    scene.restore(*plan, "--node-id", 1, "--skip-damaged")
    flip(parts[1])
    assert "make a new plan" in scene.restore(*plan, "--node-id", 2, status=1).err
    assert not (scene.to / "node-2").exists()


def test_a_plan_is_followed_only_as_it_was_made(scene):
    assert "may stay up" not in scene.controller_log().restore().out
    plan, elsewhere = scene.to / "plan.json", scene.folder / "elsewhere"
    assert "contradicts" in scene.restore("--plan", plan, "--leave-out", "orders", to=elsewhere, status=2).err
    edited = scene.plan
    edited["cluster"]["nodes"].pop(0)
    plan.write_text(json.dumps(edited))
    assert "was edited or damaged" in scene.restore("--plan", plan, to=elsewhere, status=1).err
    assert not elsewhere.exists()


def test_a_plan_for_controllers_alone_is_not_taken(scene):
    scene.controller_log()
    plan = ["--plan", scene.folder / "plan.json"]
    run(
        "restore kraft",
        "--store",
        scene.store,
        *plan,
        "--node-id",
        11,
        "--to",
        scene.folder / "one",
        "--yes",
        *ALL_DOWN,
    )
    assert "is not a plan of `logkeel restore cluster`" in scene.refused(*plan, status=2)


def test_a_living_cluster_is_not_restored(scene, shared_kafka):
    scene.controller_log()
    refused = scene.restore("--bootstrap-controllers", shared_kafka.bootstrap_controllers, "--json", status=1)
    assert [each["leader"] for each in refused.facts("quorum_alive")] == [1]
    assert not scene.to.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--node-id", 1], "add --plan FILE"),
        (["--node-id", 7, "--dry-run"], "no node 7: they are 1, 2, 11"),
        (["--check"], "give the restore's --plan"),
        (["--leave-out", "oders"], "knows no such topic"),
        (["--adopt", "orders"], "no remote segments"),
        (["--topic-timeline", "orders"], "is not TOPIC=N"),
        (["--topic-timeline", "oders=1"], "holds no such topic"),
        (["--log-dirs", "1=0"], "is not ID=N"),
        (["--log-dirs", "one=2"], "a broker's id"),
        (["--log-dirs", "11=2"], "the brokers are 1, 2"),
        (["--aiven-prefix", "a/"], "need --aiven-bucket"),
        (["--aiven-bucket", "ftp://a"], "--aiven-bucket"),
        (["--aiven-bucket", "bucket", "--aiven-prefix", "../"], "--aiven-prefix"),
        (["--aiven-bucket", "bucket", "--aiven-key", "key.pem"], "ID=FILE"),
        (["--aiven-bucket", "bucket", "--aiven-key", "one=absent.pem"], "cannot read absent.pem"),
        (["--aiven-bucket", "bucket", "--aiven-key", f"one={__file__}"], "not an RSA private key"),
    ],
)
def test_a_mistake_gets_one_message(scene, options, cause):
    assert cause in scene.controller_log().refused(*options, status=2)
