"""What `verify` and the replay guard call sound, a restore can write."""

import asyncio
from dataclasses import replace

import pytest

from logkeel.inspection.verify.kraft_faults import GuardState
from logkeel.metadata.records import definitions as r
from logkeel.retention.replay_guard import guard_prune, replay_round
from tests.support.builders.backups import StoredKraft, made_up, snapshot_of
from tests.support.builders.metadata_logs import BASE, ORDERS, an_id, log, partition

OLD = replace(BASE[0], feature_level=14)
TOO_NEW = {
    "no room": partition(ORDERS, eligible_leader_replicas=(2,)),
    "dropped": partition(ORDERS, directories=(an_id(7), an_id(8))),
}


def findings(stored):
    result = stored("verify", "--json", status=None)
    assert result.json["ok"] == (result.status == 0)
    return [(x["kind"], x["offset"]) for each in result.json["timelines"] for x in each["findings"]]


@pytest.mark.parametrize("record", TOO_NEW.values(), ids=TOO_NEW)
def test_a_state_that_its_snapshot_cannot_hold_is_not_sound(record, tmp_path):
    stored = StoredKraft(tmp_path, made_up(at_0=OLD, at_50=record)).fill()
    assert findings(stored) == [("unrestorable", 60)]


def test_the_state_before_a_gap_is_tried_too(tmp_path):
    stored = StoredKraft(tmp_path, made_up(at_0=OLD, at_15=TOO_NEW["no room"]))
    stored.part(0, 20)
    stored.gap(20, 40)
    stored.snapshot(40, snapshot_of(made_up(), 40))
    stored.part(40, 60)
    assert findings(stored) == [("unrestorable", 20), ("gap", None)]


def test_a_log_that_ends_before_the_cluster_was_set_up_is_excused_only_by_a_later_timeline(tmp_path):
    stored = StoredKraft(tmp_path, log(r.NoOpRecord()))
    stored.part(0, 1)
    assert findings(stored) == [("no_base", None)]
    StoredKraft(tmp_path, number=2).fill()
    assert findings(stored) == []


def test_the_guard_stops_pruning_until_the_end_can_be_restored_again(tmp_path):
    stored = StoredKraft(tmp_path, made_up(70, at_0=OLD, at_50=TOO_NEW["no room"], at_65=BASE[3])).fill()

    async def check(state):
        catalog = await stored.timeline.scan()
        state = await replay_round(stored.timeline, catalog, state, 2**20)
        return state, (await guard_prune(stored.timeline, catalog, 30, state)).objection

    state, objection = asyncio.run(check(GuardState()))
    assert (state.fault.kind, objection) == ("unrestorable", state.fault.message)
    stored.part(60, 70)
    state, objection = asyncio.run(check(state))
    assert (state.fault, objection) == (None, None)


def test_a_change_with_an_unknown_field_is_not_sound_until_a_snapshot_holds_its_effect(tmp_path):
    change = r.PartitionChangeRecord(topic_id=ORDERS, partition_id=0, unknown_tags=((10000, b"?"),))
    stored = StoredKraft(tmp_path, made_up(at_20=change, at_50=change)).fill()
    assert findings(stored) == [("unrestorable", 50)]
    stored.snapshot(55)
    assert findings(stored) == []
