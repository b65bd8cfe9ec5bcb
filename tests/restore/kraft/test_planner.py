"""What a plan says and does, given a backup and whatever disks survived."""

import shutil

import pytest

from logkeel.errors import BackupDamaged, Refused, UnsupportedVersion, UsageError
from logkeel.metadata.records import definitions as r
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN, PRODUCER_ID_MARGIN
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, OFFSET_MARGIN
from tests.support.builders import kraft_disks
from tests.support.builders.kraft_disks import (
    LATE,
    LATE_TOPIC,
    disk,
    draft,
    founding,
    orders,
    replica,
    said,
    stored,
)
from tests.support.builders.metadata_logs import ORDERS, an_id, config, voter

BASE = founding()
NO_OPS = (r.NoOpRecord(),) * 3


def brokers(folder, records=(), **options):
    return [disk(folder / f"broker-{node}", node, records, **options) for node in (1, 2)]


async def test_a_broker_must_be_down_unless_all_that_it_applied_is_known(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + NO_OPS)
    checked = (await draft(store, *both)).plan
    assert (checked.stop_reasons, checked.must_be_down) == ((), ())
    assert (await draft(store, both[0])).plan.must_be_down == (2,)
    blind = await draft(store)
    assert blind.plan.must_be_down == said(blind)["tail_unseen"]["brokers"] == (1, 2)


async def test_a_broker_log_that_cannot_be_read_to_its_end_does_not_count_as_checked(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + LATE_TOPIC)
    kraft_disks.spoil(next(both[1].rglob("*.log")))
    drafted = await draft(store, *both)
    assert drafted.plan.must_be_down == (2,) and said(drafted)["log_unreadable"]["node"] == 2


async def test_epochs_and_producer_ids_rise_and_every_broker_is_fenced(tmp_path):
    block = r.ProducerIdsRecord(broker_id=1, broker_epoch=5, next_producer_id=3000)
    drafted = await draft(await stored(tmp_path, (*BASE, block)))
    assert orders(drafted).leader_epoch == orders(drafted).partition_epoch == LEADER_EPOCH_MARGIN
    assert drafted.state.next_producer_id == 3000 + PRODUCER_ID_MARGIN
    assert all(broker.fenced for broker in drafted.state.brokers.values())
    assert drafted.plan.far.offset > OFFSET_MARGIN and drafted.plan.far.epoch > EPOCH_MARGIN


async def test_salvage_adds_the_tail_and_changes_no_disk(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + LATE_TOPIC)
    before = kraft_disks.tree(tmp_path)
    drafted = await draft(store, *both)
    assert drafted.state.topic_named("late").id == LATE
    assert (drafted.plan.source.backup_cut, drafted.plan.source.cut) == (7, 9)
    assert kraft_disks.tree(tmp_path) == before


async def test_a_log_of_another_history_is_not_used_but_its_partitions_are(tmp_path):
    store = await stored(tmp_path, BASE)
    forked = disk(tmp_path / "forked", 1, (*BASE[:-1], config("retention.ms", "1"), *LATE_TOPIC))
    path = replica(forked, "orders-0.0123abcd-stray", ORDERS, [0, 0])
    drafted = await draft(store, forked)
    assert "log_of_other_history" in said(drafted) and "late" not in drafted.state.topic_ids
    assert [(each.path, each.to) for each in drafted.plan.renames] == [(str(path), str(forked / "orders-0"))]
    assert drafted.plan.reached["orders"][0].offset == 2
    assert said(drafted)["maybe_set_aside"]["brokers"] == (2,)


async def test_a_directory_of_another_cluster_is_refused(tmp_path):
    store = await stored(tmp_path, BASE)
    with pytest.raises(Refused, match="belongs to cluster"):
        await draft(store, disk(tmp_path / "foreign", 1, BASE, cluster=an_id(1)))
    with pytest.raises(UsageError, match=r"holds no meta\.properties"):
        await draft(store, tmp_path)


async def test_an_unknown_directory_is_a_stray_if_its_topic_was_deleted_and_is_adopted_if_it_may_be_newer(
    tmp_path,
):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE)
    path = replica(both[1], "late-1", LATE, [3])
    (stray,) = (await draft(store, *both)).plan.strays
    assert (stray.topic, stray.brokers, stray.paths) == ("late", (2,), (str(path),))
    assert (await draft(store, *both, adopt_all=True)).plan.strays == ()

    shutil.rmtree(both[1] / "__cluster_metadata-0")
    adopted = await draft(store, *both)
    assert adopted.plan.strays == () and said(adopted)["adopted_in_part"]["numbers"] == (0,)
    assert adopted.state.topics[LATE].partitions[1].leader_epoch == 3 + LEADER_EPOCH_MARGIN
    assert adopted.state.config_values(2, "late")["retention.ms"] == "-1"
    with pytest.raises(UsageError, match="--adopt typo"):
        await draft(store, *both, adopt=("typo",))


async def test_an_adopted_directory_that_was_set_aside_is_to_be_renamed_back(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path)
    path = replica(both[1], "late-0.0123abcd-stray", LATE, [0])
    deleted = replica(both[1], "gone-0.0123abcd-delete", an_id(9), [0])
    plan = (await draft(store, *both, adopt=("late",))).plan
    assert plan.old_strays == (path.name, deleted.name)
    (rename,) = plan.renames
    assert (rename.broker, rename.path, rename.to) == (2, str(path), str(both[1] / "late-0"))


@pytest.mark.parametrize(
    ("topic_id", "epochs", "renamed"),
    [(ORDERS, [], True), (LATE, [0], True), (ORDERS, [0, 0, 0], False)],
    ids=["an empty one", "a namesake", "not one that has refilled"],
)
async def test_a_directory_that_took_a_strays_place_gives_way(topic_id, epochs, renamed, tmp_path):
    store, (log_dir, _) = await stored(tmp_path, BASE), brokers(tmp_path)
    stray = replica(log_dir, "orders-0.0123abcd-stray", ORDERS, [0, 0])
    there = replica(log_dir, "orders-0", topic_id, epochs)
    renames = [(each.path, each.to) for each in (await draft(store, log_dir)).plan.renames]
    both = [(str(there), f"{there}.displaced-stray"), (str(stray), str(there))]
    assert renames == (both if renamed else [])


async def test_old_brokers_are_said_to_delete_strays(tmp_path):
    store = await stored(tmp_path, founding(level=14) + LATE_TOPIC)
    assert "strays_deleted" in said(await draft(store, before_offset=7))


async def test_a_rewind_lists_what_it_undoes_without_secrets_and_keeps_later_placement(tmp_path):
    moved = r.PartitionChangeRecord(partition_id=0, topic_id=ORDERS, isr=(2,), leader=2)
    rotated = config("ssl.keystore.password", "the-next-password", "1", kind=4)
    drafted = await draft(await stored(tmp_path, (*BASE, moved, rotated)), at=6500)
    assert drafted.state.config_values(4, "1") == {"ssl.keystore.password": kraft_disks.PASSWORD}
    assert "ssl.keystore.password" in said(drafted)["undone"]["change"]
    assert "the-next-password" not in repr(drafted.plan)
    assert orders(drafted).leader_epoch == 1 + LEADER_EPOCH_MARGIN


async def test_a_record_of_an_unknown_type_stops_the_restore_and_is_named(tmp_path):
    store = await stored(tmp_path, (*BASE, b"\x01\x63\x00\x00", *LATE_TOPIC))
    with pytest.raises(UnsupportedVersion, match=r"(?s)(?=.*\b99\b)(?=.*offset 7\b)"):
        await draft(store)
    assert "late" in (await draft(store, drop_offsets=(7,))).state.topic_ids
    with pytest.raises(UsageError, match="--drop-offset 70 is not in what is restored"):
        await draft(store, drop_offsets=(7, 70))


async def test_a_snapshot_that_disagrees_with_the_log_can_be_passed_over(tmp_path):
    records = (*BASE, *LATE_TOPIC, *NO_OPS)
    store = await stored(tmp_path, records, snapshots={10: BASE})
    assert "late" not in (await draft(store)).state.topic_ids
    drafted = await draft(store, *brokers(tmp_path, records), replay_from=9)
    assert "late" in drafted.state.topic_ids and "snapshots_passed_over" in said(drafted)


async def test_a_snapshot_that_is_newer_than_its_name_is_not_taken_for_a_poison_record(tmp_path):
    store = await stored(tmp_path, (*BASE, *LATE_TOPIC), snapshots={7: BASE + LATE_TOPIC})
    with pytest.raises(Refused, match=r"--replay-from 6$") as refusal:
        await draft(store)
    assert "--drop-offset" not in str(refusal.value)
    assert "late" in (await draft(store, replay_from=6)).state.topic_ids


async def test_a_poison_record_after_a_sound_snapshot_is_still_named(tmp_path):
    store = await stored(tmp_path, (*BASE, *LATE_TOPIC, LATE_TOPIC[0]), snapshots={7: BASE})
    with pytest.raises(Refused, match="--drop-offset 9"):
        await draft(store)


async def test_a_dynamic_quorum_gets_new_directory_ids_and_only_the_named_voters(tmp_path):
    dynamic = (
        r.KRaftVersionRecord(version=0, kraft_version=1),
        r.VotersRecord(version=0, voters=(voter(11),)),
    )
    store = await stored(tmp_path, dynamic + BASE)
    (same,) = (await draft(store)).plan.voters
    assert same.endpoints == ("CONTROLLER://127.0.0.1:9093",) and same.directory_id != an_id(811)
    moved = await draft(store, voters=("21@[::1]:1", "22@new.invalid:2"))
    assert {each.id: each.endpoints for each in moved.plan.voters} == {
        21: ("CONTROLLER://[::1]:1",),
        22: ("CONTROLLER://new.invalid:2",),
    }
    with pytest.raises(UsageError, match="needs an address"):
        await draft(store, voters=("21",))


@pytest.mark.parametrize(
    "voters", [("a@h:1",), ("1@h",), ("1@h:70000",), ("4294967296",), ("1", "1@h:1"), ("",)]
)
async def test_a_misspelt_voter_is_refused_before_the_store_is_read(voters, tmp_path):
    with pytest.raises(UsageError, match="--voter"):
        await draft(tmp_path, voters=voters)


class TestGaps:
    RECORDS = (*BASE, *LATE_TOPIC, *NO_OPS, config("retention.ms", "5"))

    async def test_a_recorded_gap_is_crossed_only_by_a_snapshot_and_the_plan_says_so(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS, start=10, gap=True)
        drafted = await draft(store)
        assert "late" in drafted.state.topic_ids
        assert said(drafted)["gap_crossed"] == {"first": 7, "last": 9}
        with pytest.raises(BackupDamaged, match="7"):
            await draft(store, before_offset=9)
        with pytest.raises(Refused, match="lacks offsets 7 to 9"):
            await draft(store, at=8000)

    async def test_a_gap_with_no_snapshot_behind_it_stops_the_restore_unless_salvage_fills_it(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS, start=10, gap=True)
        for snapshot in store.rglob("*.snapshot"):
            snapshot.unlink()
        with pytest.raises(BackupDamaged, match="--before-offset 7 restores what precedes the hole"):
            await draft(store)
        assert "undone_incomplete" in said(await draft(store, before_offset=7))
        filled = await draft(store, *brokers(tmp_path, self.RECORDS))
        assert "late" in filled.state.topic_ids and filled.plan.source.cut == 13

    async def test_a_damaged_last_object_is_never_taken_for_the_end(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS)
        for path in kraft_disks.objects(store, f"*_{13:020}_*"):
            path.write_bytes(b"")
        with pytest.raises(BackupDamaged, match="reaches offset 13, but cannot be replayed past 7"):
            await draft(store)
        with pytest.raises(Refused, match="lacks offsets 7 to 12"):
            await draft(store, at=8000)

    async def test_salvage_stands_in_for_a_damaged_last_object(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS)
        for path in kraft_disks.objects(store, f"*_{13:020}_*"):
            kraft_disks.spoil(path)
        drafted = await draft(store, *brokers(tmp_path, self.RECORDS))
        assert drafted.plan.source.cut == 13 and "object_damaged" in said(drafted)

    async def test_a_damaged_snapshot_gives_way_to_the_log_with_a_warning(self, tmp_path):
        store = await stored(tmp_path, self.RECORDS, snapshots={10: self.RECORDS[:10]})
        kraft_disks.spoil(next(store.rglob("*.snapshot")))
        drafted = await draft(store)
        assert "late" in drafted.state.topic_ids and "older_start" in said(drafted)
