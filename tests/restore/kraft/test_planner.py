"""What a plan says and does, given a backup and whatever disks survived."""

import pytest

from logkeel.errors import BackupDamaged, Refused, UnsupportedVersion, UsageError
from logkeel.metadata import records as r
from logkeel.metadata.ids import UNASSIGNED_DIRECTORY
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN, PRODUCER_ID_MARGIN
from logkeel.restore.kraft.leap import EPOCH_MARGIN, OFFSET_MARGIN
from tests.metadata.logs import ORDERS, an_id, config, voter
from tests.restore.kraft import made_up
from tests.restore.kraft.made_up import LATE, LATE_TOPIC, disk, draft, founding, replica, stored

BASE = founding()
NO_OPS = (r.NoOpRecord(),) * 3


def brokers(folder, records=(), **options):
    return [disk(folder / f"broker-{node}", node, records, **options) for node in (1, 2)]


def orders(drafted):
    return drafted.state.topics[ORDERS].partitions[0]


def said(drafted):
    plan = drafted.plan
    return "\n".join([*plan.stop_reasons, *plan.salvaged, *plan.undone, *plan.edits, *plan.warnings])


async def test_brokers_may_stay_up_only_when_every_one_was_checked(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + NO_OPS)
    checked = await draft(store, *both)
    assert checked.plan.stop_reasons == ()
    assert (orders(checked).leader, orders(checked).leader_epoch) == (1, 0)
    assert "broker 2 was not checked" in (await draft(store, both[0])).plan.stop_reasons[0]
    assert "broker 1, 2 was not checked" in (await draft(store)).plan.stop_reasons[0]


async def test_a_broker_log_that_cannot_be_read_to_its_end_does_not_count_as_checked(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + LATE_TOPIC)
    made_up.spoil(next(both[1].rglob("*.log")))
    drafted = await draft(store, *both)
    assert "broker 2 was not checked" in said(drafted) and "unreadable from there on" in said(drafted)


async def test_without_disks_epochs_and_producer_ids_rise_and_every_broker_is_fenced(tmp_path):
    block = r.ProducerIdsRecord(broker_id=1, broker_epoch=5, next_producer_id=3000)
    drafted = await draft(await stored(tmp_path, (*BASE, block)))
    assert (orders(drafted).leader, orders(drafted).isr) == (-1, (1, 2))
    assert orders(drafted).leader_epoch == orders(drafted).partition_epoch == LEADER_EPOCH_MARGIN
    assert drafted.state.next_producer_id == 3000 + PRODUCER_ID_MARGIN
    assert all(broker.fenced for broker in drafted.state.brokers.values())
    assert "At risk: acknowledged records of 1 partition(s) (orders-0)" in said(drafted)
    assert drafted.plan.far.offset > OFFSET_MARGIN and drafted.plan.far.epoch > EPOCH_MARGIN


@pytest.mark.parametrize(
    ("first", "second", "fullest"),
    [([0], [0, 0], 2), ([0, 0], [0, 0], 1), ([0, 0, 0], [0, 4], 2)],
    ids=["longer", "a tie keeps the leader", "a later epoch beats a longer log"],
)
async def test_only_the_fullest_replica_may_lead(first, second, fullest, tmp_path):
    both = brokers(tmp_path)
    for log_dir, epochs in zip(both, (first, second), strict=True):
        replica(log_dir, "orders-0", ORDERS, epochs)
    drafted = await draft(await stored(tmp_path, BASE), *both)
    assert orders(drafted).isr == (fullest,)
    assert orders(drafted).leader_epoch == max(second) + LEADER_EPOCH_MARGIN
    assert "acknowledged records" not in said(drafted)


async def test_with_eligible_leader_replicas_the_isr_is_left_empty_as_kafka_leaves_it(tmp_path):
    elr = r.FeatureLevelRecord(name="eligible.leader.replicas.version", feature_level=1)
    partition = orders(await draft(await stored(tmp_path, (*founding(level=27), elr))))
    assert (partition.isr, partition.eligible_leader_replicas, partition.last_known_elr) == ((), (1, 2), (1,))


async def test_a_broker_that_lost_its_disk_cannot_be_elected(tmp_path):
    store = await stored(tmp_path, BASE)
    partition = orders(await draft(store, empty_brokers=(1,)))
    assert partition.isr == (2,) and partition.directories[0] == UNASSIGNED_DIRECTORY
    with pytest.raises(UsageError, match="the brokers are 1, 2"):
        await draft(store, empty_brokers=(9,))


async def test_an_empty_brokers_tiered_topic_is_named_however_its_setting_is_spelt(tmp_path):
    store = await stored(tmp_path, (*BASE, config("remote.storage.enable", "True")))
    assert "DELETES THE TIERED DATA of topic orders" in said(await draft(store, empty_brokers=(1, 2)))


async def test_salvage_adds_the_tail_and_changes_no_disk(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path, BASE + LATE_TOPIC)
    before = made_up.tree(tmp_path)
    drafted = await draft(store, *both)
    assert drafted.state.topic_named("late").id == LATE
    assert (drafted.plan.source.backup_cut, drafted.plan.source.cut) == (7, 9)
    assert made_up.tree(tmp_path) == before


async def test_a_log_of_another_history_or_cluster_is_refused(tmp_path):
    store = await stored(tmp_path, BASE)
    forked = disk(tmp_path / "forked", 1, (*BASE[:-1], config("retention.ms", "1"), *LATE_TOPIC))
    with pytest.raises(Refused, match="at offset 6: it is of another history"):
        await draft(store, forked)
    with pytest.raises(Refused, match="belongs to cluster"):
        await draft(store, disk(tmp_path / "foreign", 1, BASE, cluster=an_id(1)))
    with pytest.raises(UsageError, match=r"holds no meta\.properties"):
        await draft(store, tmp_path)


async def test_an_unknown_directory_is_listed_as_a_stray_and_can_be_adopted(tmp_path):
    store, both = await stored(tmp_path, BASE), brokers(tmp_path)
    path = replica(both[1], "late-1", LATE, [3])
    (stray,) = (await draft(store, *both)).plan.strays
    assert (stray.topic, stray.brokers, stray.paths) == ("late", (2,), (str(path),))

    adopted = await draft(store, *both, adopt_all=True)
    assert adopted.plan.strays == () and "partitions 0, which start empty" in said(adopted)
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


async def test_old_brokers_are_said_to_delete_strays(tmp_path):
    store = await stored(tmp_path, founding(level=14) + LATE_TOPIC)
    assert "DELETE stray directories" in said(await draft(store, before_offset=7))


async def test_a_rewind_lists_what_it_undoes_without_secrets_and_keeps_later_placement(tmp_path):
    moved = r.PartitionChangeRecord(partition_id=0, topic_id=ORDERS, isr=(2,), leader=2)
    rotated = config("ssl.keystore.password", "the-next-password", "1", kind=4)
    drafted = await draft(await stored(tmp_path, (*BASE, moved, rotated)), at=6500)
    assert drafted.state.config_values(4, "1") == {"ssl.keystore.password": made_up.PASSWORD}
    assert "ssl.keystore.password" in drafted.plan.undone[0]
    assert made_up.PASSWORD not in said(drafted) and "the-next-password" not in said(drafted)
    assert orders(drafted).isr == (2,) and orders(drafted).leader_epoch == 1 + LEADER_EPOCH_MARGIN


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
    assert "late" in drafted.state.topic_ids and "passed over" in drafted.plan.stop_reasons[0]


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
        assert "lacks offsets 7 to 9. A later snapshot holds their effect" in said(drafted)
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
        assert "cannot be read" in said(await draft(store, before_offset=7))
        filled = await draft(store, *brokers(tmp_path, self.RECORDS))
        assert "late" in filled.state.topic_ids and filled.plan.source.cut == 13

    async def test_a_damaged_last_object_is_never_taken_for_the_end(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS)
        for path in made_up.objects(store, f"*_{13:020}_*"):
            path.write_bytes(b"")
        with pytest.raises(BackupDamaged, match="reaches offset 13, but cannot be replayed past 7"):
            await draft(store)
        with pytest.raises(Refused, match="lacks offsets 7 to 12"):
            await draft(store, at=8000)

    async def test_salvage_stands_in_for_a_damaged_last_object(self, tmp_path):
        await stored(tmp_path, BASE)
        store = await stored(tmp_path, self.RECORDS)
        for path in made_up.objects(store, f"*_{13:020}_*"):
            made_up.spoil(path)
        drafted = await draft(store, *brokers(tmp_path, self.RECORDS))
        assert drafted.plan.source.cut == 13 and "is damaged" in said(drafted)

    async def test_a_damaged_snapshot_gives_way_to_the_log_with_a_warning(self, tmp_path):
        store = await stored(tmp_path, self.RECORDS, snapshots={10: self.RECORDS[:10]})
        made_up.spoil(next(store.rglob("*.snapshot")))
        drafted = await draft(store)
        assert "late" in drafted.state.topic_ids and "An older start was needed" in said(drafted)
