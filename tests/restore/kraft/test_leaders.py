"""A partition gets a leader only if that is seen to be its fullest replica. Every other is held."""

import random

import pytest

from logkeel.errors import MalformedData, UsageError
from logkeel.kafka.brokers.replica_logs import EMPTY, LogEnd
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.restore.kraft import hold
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN
from logkeel.restore.kraft.finish.elections import Blocked, Obstacle, Waivers, choose_leader
from logkeel.restore.kraft.hold import Held, KnownEnd
from logkeel.restore.kraft.planner import finished_state
from tests.support.builders.kraft_disks import disk, draft, founding, is_held, orders, replica, said, stored
from tests.support.builders.metadata_logs import ORDERS, an_id, config, partition

BASE = founding()
ELR = r.FeatureLevelRecord(name="eligible.leader.replicas.version", feature_level=1)
SOLE = (*BASE[:5], partition(ORDERS, replicas=(1,), isr=(1,)))


def holder(folder, node, epochs, name="orders-0"):
    log_dir = disk(folder / f"broker-{node}", node)
    replica(log_dir, name, ORDERS, epochs)
    return log_dir


def notes(drafted):
    return [each for some in hold.read_notes(drafted.state.quotas).values() for each in some]


@pytest.mark.parametrize("records", [BASE, (*founding(level=27), ELR)], ids=["ISR", "ELR"])
async def test_with_no_evidence_nobody_can_be_elected(records, tmp_path):
    drafted = await draft(await stored(tmp_path, records))
    assert is_held(orders(drafted)) and drafted.plan.held == 1
    assert orders(drafted).directories == (UNASSIGNED_DIRECTORY,) * 2
    assert drafted.state.config_values(2, "orders") == {hold.UNCLEAN: "false"}
    assert drafted.plan.contents["quotas"] == 0


@pytest.mark.parametrize(
    ("leaders", "followers", "isr"),
    [([0, 0], [0, 0], (1, 2)), ([0, 0], [0], (1,)), ([0], [0, 0], None), ([0, 0, 0], [0, 4], None)],
    ids=["level", "the follower lags", "the follower is longer", "a later epoch beats a longer log"],
)
async def test_the_leader_stays_only_if_its_replica_is_the_fullest(leaders, followers, isr, tmp_path):
    given = holder(tmp_path, 1, leaders), holder(tmp_path, 2, followers)
    drafted = await draft(await stored(tmp_path, BASE), *given)
    assert orders(drafted).isr == isr if isr else is_held(orders(drafted))
    assert orders(drafted).leader_epoch == max(followers) + LEADER_EPOCH_MARGIN


async def test_with_eligible_leader_replicas_only_the_fullest_is_the_last_known_leader(tmp_path):
    given = holder(tmp_path, 1, [0, 0]), holder(tmp_path, 2, [0])
    restored = orders(await draft(await stored(tmp_path, (*founding(level=27), ELR)), *given))
    assert (restored.isr, restored.eligible_leader_replicas, restored.last_known_elr) == ((), (1,), (1,))


async def test_a_directory_that_lacks_a_partition_may_be_one_of_several_unless_the_operator_says(tmp_path):
    store, given = await stored(tmp_path, BASE), (disk(tmp_path / "new", 1), holder(tmp_path, 2, [0]))
    drafted = await draft(store, *given)
    assert is_held(orders(drafted)) and notes(drafted)[0].reached.seen == LogEnd(0, 1)
    assert orders(await draft(store, *given, empty_brokers=(1,))).isr == (2,)
    with pytest.raises(UsageError, match="the brokers are 1, 2"):
        await draft(store, empty_brokers=(9,))


async def test_a_sole_replica_is_held_only_if_it_is_set_aside_or_could_delete_tiered_data(tmp_path):
    store = await stored(tmp_path, SOLE)
    unseen = orders(await draft(store))
    assert (unseen.isr, unseen.directories) == ((1,), (UNASSIGNED_DIRECTORY,))
    assert is_held(orders(await draft(store, holder(tmp_path, 1, [0], "orders-0.abc-stray"))))
    tiered = await stored(tmp_path / "tiered", (*SOLE, config("remote.storage.enable", "True")))
    for options in ({}, {"empty_brokers": (1,)}):
        assert [each.tiered for each in notes(await draft(tiered, **options))] == [True]
    assert orders(await draft(tiered, holder(tmp_path / "tiered", 1, [0]))).isr == (1,)


async def test_a_reassignment_ends_with_all_its_replicas(tmp_path):
    moving = r.PartitionChangeRecord(
        partition_id=0, topic_id=ORDERS, adding_replicas=(2,), removing_replicas=(1,)
    )
    drafted = await draft(await stored(tmp_path, (*BASE, moving)))
    assert (orders(drafted).replicas, orders(drafted).removing_replicas) == ((1, 2), ())
    assert said(drafted)["reassignments_ended"]["partitions"] == ("orders-0",)


@pytest.mark.parametrize("setting", [(), (config(hold.UNCLEAN, "true"),)], ids=["unset", "true"])
async def test_a_restore_from_an_unfinished_one_remembers_what_that_was_to_put_back(setting, tmp_path):
    first = await draft(await stored(tmp_path, (*BASE, *setting)))
    (quota,) = (each for some in first.state.quotas.values() for each in some.values())
    reordered = r.PartitionChangeRecord(partition_id=0, topic_id=ORDERS, replicas=(2, 1))
    interrupted = (*BASE, config(hold.UNCLEAN, "false"), quota, reordered)
    state = finished_state((await draft(await stored(tmp_path / "again", interrupted))).finish())
    assert state.topics[ORDERS].partitions[0].replicas == (1, 2) and not state.quotas
    assert state.config_values(2, "orders") == {each.name: each.value for each in setting}


async def test_notes_fit_a_client_id_however_little_they_compress(tmp_path):
    chance, state = random.Random(1), (await draft(await stored(tmp_path, SOLE))).state
    wide = [tuple(chance.sample(range(2**31), 7)) for _ in range(600)]
    ends = [KnownEnd(LogEnd(chance.randrange(2**31), chance.randrange(2**62))) for _ in wide]
    held = [
        Held(state.add_topic(f"t{n}", an_id(900 + n)).id, n, wide[n], None, ends[n], False, wide[n])
        for n in range(600)
    ]
    hold.hold(state, held)
    assert max(len(entity[0][1]) for entity in state.quotas) < 2**15
    assert [each for some in hold.read_notes(state.quotas).values() for each in some] == held
    with pytest.raises(MalformedData, match="delete it"):
        hold.read_notes([(("client-id", "logkeel-hold-1.typed-by-hand"),)])


HELD = Held(ORDERS, 0, (3, 2), None, KnownEnd(), False, ())
FULL = LogEnd(0, 100)


@pytest.mark.parametrize(
    ("held", "ends", "waivers", "choice"),
    [
        (HELD, {3: EMPTY, 2: FULL}, {}, 2),
        (HELD, {3: FULL, 2: FULL}, {}, 3),
        (HELD, {3: FULL, 2: LogEnd(1, 90)}, {}, 2),
        (HELD, {3: FULL}, {}, Blocked(Obstacle.ABSENT, (2,))),
        (HELD, {3: FULL}, {"brokers": [2]}, 3),
        (HELD, {3: EMPTY, 2: FULL}, {"brokers": [2]}, 2),
        (HELD, {}, {"brokers": [2, 3]}, Blocked(Obstacle.ABSENT, (2, 3))),
        (HELD._replace(doubted=(3,)), {3: EMPTY, 2: FULL}, {}, Blocked(Obstacle.SET_ASIDE, (3,))),
        (HELD._replace(doubted=(3,)), {3: EMPTY, 2: FULL}, {"brokers": [3]}, 2),
        (HELD._replace(reached=KnownEnd(FULL)), {3: EMPTY, 2: LogEnd(0, 99)}, {}, Blocked(Obstacle.SHORT)),
        (HELD._replace(reached=KnownEnd(FULL)), {3: EMPTY, 2: LogEnd(1, 99)}, {}, 2),
        (
            HELD._replace(reached=KnownEnd(backed_up=100)),
            {3: EMPTY, 2: LogEnd(1, 99)},
            {},
            Blocked(Obstacle.SHORT),
        ),
        (HELD._replace(reached=KnownEnd(FULL)), {3: EMPTY, 2: EMPTY}, {"topics": ["orders"]}, 3),
        (HELD._replace(tiered=True), {3: EMPTY, 2: EMPTY}, {}, Blocked(Obstacle.TIERED_AND_EMPTY)),
    ],
)
def test_the_fullest_is_elected_once_no_replica_can_hold_more(held, ends, waivers, choice):
    blank = [node for node, end in ends.items() if end == EMPTY]
    assert choose_leader(held, "orders", (2, 3), ends, blank, Waivers(**waivers)) == choice
