"""Retention and the replay guard, through `prune`. The made-up log ends at second 59."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from logkeel.archive.maintenance.retention import BehindSnapshot, prune
from logkeel.archive.rules.prune_plan import horizon_of
from logkeel.errors import StoreUnavailable
from logkeel.formats.kafka.records import Producer
from logkeel.sources.topics.continuity import read_positions
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import (
    POISON,
    StoredKraft,
    StoredTopic,
    doctored,
    files_in,
    flip,
    made_up,
    moment,
)
from tests.support.builders.kraft_disks import ALL_DOWN
from tests.support.cli import logkeel, write_config


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def kraft(store):
    return StoredKraft(store)


def untouched(backup, *options, status=0, stdin=""):
    """What a prune says that must change nothing."""
    before = files_in(backup.store)
    result = backup("prune", *options, status=status, stdin=stdin)
    assert files_in(backup.store) == before
    return result.out + result.err


def planned(backup, *options, status=0):
    """The JSON of a prune of one log that must change nothing."""
    before = files_in(backup.store)
    (timeline,) = backup("prune", *options, "--json", status=status).json["timelines"]
    assert files_in(backup.store) == before
    return timeline


def refusal(backup, *options):
    timeline = planned(backup, *options, "--yes", status=1)
    plan = timeline["done"] or timeline["plan"]
    assert (plan["refused"], plan["objects"]) == (True, {})
    return plan["held"]


def test_json_tells_the_plan_and_then_what_was_deleted(kraft):
    before = files_in(kraft.fill().store)
    dry = planned(kraft, "--keep", "5s", "--dry-run")
    result = kraft("prune", "--keep", "5s", "--json", stdin="y\n")
    freed = sum(len(before[name]) for name in before.keys() - files_in(kraft.store).keys())
    plan = {
        "before_offsets": {"0": 45},
        "objects": {"part": 4, "snapshot": 2},
        "bytes": freed,
        "held": None,
        "refused": False,
    }
    assert dry == {
        "log": "kraft",
        "timeline": 1,
        "exempt": None,
        "keep_since": moment(54),
        "writes_snapshot": False,
        "plan": plan,
        "done": None,
        "untouched_timelines": [],
    }
    assert result.json["timelines"] == [dry | {"done": plan}]
    assert "deleted 4 parts, 2 snapshots" in result.err
    assert "Nothing is pruned" in untouched(kraft, "--keep", "5s", "--yes")


@pytest.mark.parametrize(("keep", "floor"), [(5, 45), (15, 45), (16, 30), (30, 30), (31, 15)])
def test_every_moment_inside_the_window_stays_restorable(kraft, keep, floor):
    kraft.fill()("prune", "--keep", f"{keep}s", "--yes")
    assert kraft.positions("snapshot")[0] == floor
    assert kraft.positions("part")[0] == floor // 10 * 10
    for second in range(59 - keep, 60):
        assert kraft.value("--at", moment(second)) == second
    assert "lacks" in kraft("show", "--before-offset", floor - 1, status=1).err
    kraft("verify")
    assert planned(kraft, "--keep", f"{keep}s", "--yes")["plan"]["objects"] == {}


def test_a_pruned_backup_restores_the_same_state(kraft, tmp_path):
    before = kraft.fill()("show", "--json").json
    logkeel("prune", "--keep", "5s", "--yes", "--store", kraft.store)
    assert kraft("show", "--json").json == before
    kraft(
        "restore kraft",
        "--node-id",
        1,
        "--plan",
        tmp_path / "plan",
        "--to",
        tmp_path / "node",
        "--yes",
        *ALL_DOWN,
    )
    assert list(tmp_path.glob("node/*/*.checkpoint"))


def test_nothing_goes_without_a_window_a_confirmation_or_leave_to_delete(kraft, tmp_path):
    kraft.fill()
    assert "no window is set" in untouched(kraft, "--yes", status=2)
    assert "needs its unit" in untouched(kraft, "--keep", "30", "--yes", status=2)
    assert "not a duration" in untouched(kraft, "--keep", "1M", "--yes", status=2)
    assert planned(kraft, "--keep", "5s", "--dry-run", "--yes")["plan"]["objects"]
    assert "pass --yes" in untouched(kraft, "--keep", "5s", status=2)
    assert "not confirmed" in untouched(kraft, "--keep", "5s", status=1, stdin="n\n")
    locked = write_config(tmp_path / "config.yaml", {"store": {"allow_delete": False}})
    assert "allow_delete" in untouched(kraft, "--keep", "5s", "--yes", "--config", locked, status=1)
    kraft("prune", "--keep", "5s", stdin="y\n")
    assert kraft.positions("part") == [40, 50]


def test_a_log_without_an_old_snapshot_is_kept_whole(kraft):
    assert "no snapshot is older than the window" in untouched(kraft.fill(), "--keep", "50s", "--yes")


@pytest.mark.parametrize("right", ["wall", "store", "log"])
def test_clocks_that_jump_ahead_do_not_move_the_window_while_one_is_right(right):
    wall, store, log = (1000 if clock == right else 10**9 for clock in ("wall", "store", "log"))
    stored = [SimpleNamespace(modified=store)]
    assert horizon_of(keep=100, wall=wall, stored=stored, log_time=1000 * log) == 900_000


@pytest.mark.parametrize("offset", [7, 35, 55], ids=["oldest", "behind-the-base", "after-the-base"])
def test_a_poison_record_keeps_all_that_its_repair_needs(store, offset, tmp_path):
    kraft = StoredKraft(store, made_up(**{f"at_{offset}": POISON})).fill()
    assert f"offset {offset}" in refusal(kraft, "--keep", "5s")
    kraft(
        "restore kraft",
        "--node-id",
        1,
        "--plan",
        tmp_path / "plan",
        "--to",
        tmp_path / "node",
        "--drop-offset",
        offset,
        "--yes",
        *ALL_DOWN,
    )


@pytest.mark.parametrize("offset", [15, 30, 45], ids=["older", "the-base", "newer"])
def test_a_doctored_snapshot_keeps_the_log_that_can_replace_it(kraft, offset):
    kraft.fill(snapshots={15, 30, 45} - {offset})
    bad = kraft.snapshot(offset, doctored(offset))
    assert f"snapshot at offset {offset} disagrees" in refusal(kraft, "--keep", "20s")
    bad.unlink()
    kraft("prune", "--keep", "20s", "--yes")
    assert "segment.ms" not in kraft("show").out
    assert 0 not in kraft.positions("part")


def test_a_doctored_copy_beside_a_good_snapshot_stops_pruning(kraft):
    kraft.fill().snapshot(45, doctored(45))
    assert "disagrees" in refusal(kraft, "--keep", "5s")


def test_a_snapshot_that_does_not_load_stops_pruning(kraft):
    kraft.fill(snapshots=[15]).snapshot(45, doctored(45)[:-20])
    assert "cannot be loaded" in refusal(kraft, "--keep", "5s")


def test_a_record_from_a_newer_kafka_stops_pruning(store):
    kraft = StoredKraft(store, made_up(at_50=b"\x01\x7f\x00\x00")).fill()
    assert "offset 50" in refusal(kraft, "--keep", "5s")


@pytest.mark.parametrize(("kind", "position"), [("snapshot", 45), ("part", 40), ("part", 50), ("part", 30)])
def test_nothing_is_pruned_behind_a_chain_that_is_damaged(kraft, kind, position):
    flip(kraft.fill().find(kind, position))
    assert refusal(kraft, "--keep", "5s")


def test_the_last_restorable_chain_stays_when_the_end_cannot_be_reached(kraft):
    kraft.fill([0, 40], [15, 30]).fill([50, 60], ())
    kraft.gap(40, 50)
    assert "lacks offsets 40 to 49" in untouched(kraft, "--keep", "5s", "--yes")


def test_an_old_gap_does_not_stop_pruning_for_ever(kraft):
    kraft.fill([0, 20], ()).fill([30, 45, 60], [30, 45])
    kraft.gap(20, 30)
    kraft("prune", "--keep", "5s", "--yes")
    assert kraft.positions("part") == [45]
    assert "gap" not in kraft("verify").out


@pytest.mark.parametrize("poison", [20, 35])
def test_an_operator_can_accept_a_fault_but_no_later_one(store, poison):
    kraft = StoredKraft(store, made_up(**{f"at_{poison}": POISON})).fill()
    assert f"offset {poison}" in refusal(kraft, "--keep", "5s", "--accept-fault", poison - 1)
    kraft("prune", "--keep", "5s", "--yes", "--accept-fault", poison)
    assert kraft.positions("snapshot") == [45]
    kraft("verify")


def test_accepting_a_fault_never_leaves_a_base_that_does_not_replay(store):
    kraft = StoredKraft(store, made_up(at_50=POISON)).fill()
    assert "offset 50" in refusal(kraft, "--keep", "5s", "--accept-fault", 50)


def test_a_prune_that_is_cut_short_leaves_a_sound_backup_and_the_next_one_finishes(kraft, monkeypatch):
    async def no_objection(*_):
        return None

    async def delete_one(keys):
        (kraft.store / keys[-1]).unlink()
        raise StoreUnavailable("gone")

    monkeypatch.setattr(kraft.fill().timeline.store, "delete", delete_one)
    with pytest.raises(StoreUnavailable):
        asyncio.run(prune(kraft.writer, BehindSnapshot(guard=no_objection), keep=5))
    kraft("verify")
    kraft("prune", "--keep", "5s", "--yes")
    assert (kraft.positions("part"), kraft.positions("snapshot")) == ([40, 50], [45])


def test_an_earlier_timeline_goes_only_by_name(kraft):
    kraft.now = 100
    kraft.fill()
    current, before = StoredKraft(kraft.store, number=2).fill(), files_in(kraft.folder)
    result = kraft("prune", "--keep", "5s", "--yes", "--json")
    assert [(each["timeline"], each["untouched_timelines"]) for each in result.json["timelines"]] == [
        (2, [1])
    ]
    assert "see --remove-timeline" in result.err
    assert (files_in(kraft.folder), current.positions("snapshot")) == (before, [45])

    assert "written last" in untouched(kraft, "kraft", "--remove-timeline", 2, "--yes", status=1)
    assert "takes a log" in untouched(kraft, "--remove-timeline", 1, "--yes", status=2)
    removal = planned(kraft, "kraft", "--remove-timeline", 1, "--dry-run")
    assert (removal["timeline"], removal["plan"]["objects"]["part"]) == (1, 6)
    (removed,) = kraft("prune", "kraft", "--remove-timeline", 1, "--yes", "--json").json["timelines"]
    assert removed["done"] == removal["plan"]
    assert sorted(name.rpartition(".")[2] for name in files_in(kraft.folder)) == ["gap", "json"]
    kraft("verify")
    assert kraft.value() == 59
    assert "removed" in kraft("show", "--timeline", 1, status=2).err
    assert planned(kraft, "kraft", "--remove-timeline", 1, "--yes")["plan"]["objects"] == {}


def test_a_compacted_topic_keeps_the_last_value_of_every_key_at_every_moment_in_the_window(store):
    topic, chance = StoredTopic(store, partitions=2), random.Random(1)
    topic.capture(5, [(b"ancient", b"kept"), (b"doomed", b"for now")])
    topic.capture(6, [(b"doomed", None)])
    state, states, sizes = {"ancient": "kept"}, {}, []
    for second in range(10, 410, 10):
        partition = chance.randrange(2)
        changes = [
            (f"{partition}-{chance.randrange(8)}", chance.choice([None, *[chance.randbytes(50).hex()] * 4]))
            for _ in range(5)
        ]
        topic.capture(second, [(k.encode(), v and v.encode()) for k, v in changes], partition)
        states[second] = state = {k: v for k, v in (state | dict(changes)).items() if v}
        if second % 100 == 0:
            topic("prune", "--keep", "30s", "--yes")
            for past in range(second - 30, second + 1, 10):
                assert topic.last_values("--at", moment(past)) == states[past]
            sizes.append(sum(map(len, files_in(store).values())))
    assert max(sizes) < 1.3 * sizes[0]
    assert (len(topic.positions("part")), len(topic.positions("snapshot"))) == (3, 1)
    assert "given up" in topic("export", "state", "--at", moment(300), "--to", store / "out", status=2).err
    topic("verify")


def old_and_new(topic):
    topic.capture(10, [(b"old", b"1")])
    topic.capture(20, [(b"old", b"2")])
    topic.capture(100, [(b"new", b"3")])
    return topic


def test_a_topic_that_is_not_compacted_gives_up_the_old_records_that_kafka_has_deleted(store):
    topic = StoredTopic(store, policy="delete")
    topic.now = 30
    topic.set_policy("delete", {0: 2})
    old_and_new(topic)
    topic("prune", "--keep", "30s", "--yes")
    assert topic.last_values() == {"new": "3"}
    assert "given up" in topic("export", "state", "--before-offset", 1, "--to", store / "out", status=2).err
    topic("verify")


def test_a_switch_from_compact_to_delete_costs_no_key(store):
    topic = old_and_new(StoredTopic(store))
    for second in (200, 300):
        topic.set_policy("delete", topic.ends)
        topic.capture(second, [(b"new", b"4")])
        (pruned,) = topic("prune", "--keep", "30s", "--yes", "--json").json["timelines"]
        assert pruned["writes_snapshot"] and pruned["done"]["objects"]["part"]
        assert topic.last_values() == {"old": "2", "new": "4"}


@pytest.mark.parametrize(
    ("name", "policy", "reason"),
    [
        ("_confluent-ksql-default__command_topic", "delete", "ksqlDB needs every command"),
        ("__remote_log_metadata", "delete", "only index"),
        ("__remote_log_metadata", "compact", "only index"),
        ("audit.2026", "delete", "retention.exclude"),
        ("unknown", None, "cleanup.policy"),
    ],
)
def test_some_topics_are_never_pruned(store, tmp_path, name, policy, reason):
    config = write_config(tmp_path / "config.yaml", {"retention": {"keep": "1s", "exclude": ["audit.*"]}})
    topic = old_and_new(StoredTopic(store, name, policy))
    assert reason in planned(topic, "--yes", "--config", config)["exempt"]


def test_a_topic_is_not_pruned_past_an_open_transaction(store):
    topic = StoredTopic(store)
    topic.capture(10, [(b"old", b"1")])
    topic.capture(20, [(b"old", b"2")], producer=Producer(id=7, epoch=0, base_sequence=0, transactional=True))
    topic.capture(100, [(b"new", b"3")])
    assert "a transaction is open from offset 1" in topic("prune", "--keep", "30s", "--yes").out
    assert topic.positions("part") == [1, 2]
    assert topic.last_values()["old"] == "1"


def test_a_damaged_part_is_not_folded_away(store):
    topic = old_and_new(StoredTopic(store))
    key = topic.key(flip(topic.find("part", 1)))
    assert key in refusal(topic, "--keep", "30s")


def test_one_damaged_log_does_not_stop_the_pruning_of_others(kraft):
    flip(old_and_new(StoredTopic(kraft.store)).find("part", 1))
    result = kraft.fill()("prune", "--keep", "5s", "--yes", "--json", status=1)
    refused = {each["log"]: each["plan"]["refused"] for each in result.json["timelines"]}
    assert refused == {"kraft": False, "topics/state": True}
    assert "REFUSED" in result.err
    assert kraft.positions("snapshot") == [45]


@pytest.mark.parametrize("damage", [flip, lambda path: path.unlink()])
def test_the_loss_of_a_topics_old_keys_stops_pruning_and_is_told(store, damage, tmp_path):
    topic = old_and_new(StoredTopic(store))
    topic("prune", "--keep", "30s", "--yes")
    damage(topic.find("snapshot", 2))
    topic.capture(200, [(b"new", b"4")])
    assert "snapshot" in refusal(topic, "--keep", "30s")
    assert "before the pruned point" in topic("verify", status=1).out
    for kind in ("segments", "jsonl"):
        export = ["export", "state", "--format", kind, "--to", tmp_path / kind]
        assert "snapshot" in topic(*export, status=1).err
        assert "before the pruned point" in topic(*export, "--skip-damaged").err


def test_a_topic_whose_earlier_policy_is_unreadable_is_not_pruned_by_age(tmp_path):
    topic = StoredTopic(tmp_path, policy=None)
    flip(topic.set_policy("compact"))
    topic.capture(10, [(b"old", b"kept")])
    topic.set_policy("delete")
    topic.capture(1000, [(b"new", b"kept")])
    assert "does not tell its cleanup.policy" in untouched(topic, "--keep", "5s", "--yes")


def test_a_partition_that_was_folded_whole_still_has_keys_to_lose_tombstones_of(tmp_path):
    topic = StoredTopic(tmp_path, partitions=3)
    topic.capture(10, [(b"quiet", b"v")], partition=1)
    topic.capture(1000, [(b"busy", b"v")])
    topic("prune", "--keep", "5s", "--yes")
    topic.timeline.store = DirectoryStore(tmp_path, create=False)
    places = read_positions(asyncio.run(topic.timeline.scan()))
    assert (places[1].tip, places[1].has_keys, places[2].has_keys) == (None, True, False)
