import asyncio

from logkeel.inspection.verify.kraft_faults import GuardState
from logkeel.inspection.verify.rotation import Rotation, TimeWindow, newest_window
from logkeel.retention.replay_guard import replay_round
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import POISON, StoredKraft, flip, made_up


def test_small_rounds_take_turns_until_they_have_read_everything(kraft):
    kraft.fill(snapshots=())
    damaged = {kraft.key(flip(kraft.find("part", start))) for start in range(0, 60, 10)}

    async def rounds():
        kraft.timeline.store = DirectoryStore(kraft.store, create=False)
        rotation = Rotation(kraft.timeline)
        found = [(await rotation.read_back({0: 60}, 1, asyncio.Lock()))[1] for _ in range(6)]
        return [{finding.key for finding in findings if finding.key} for findings in found]

    known = asyncio.run(rounds())
    assert [len(keys) for keys in known] == [1, 2, 3, 4, 5, 6]
    assert known[-1] == damaged


def test_small_replays_work_through_the_older_log_and_a_fault_then_stands(tmp_path):
    kraft = StoredKraft(tmp_path, made_up(at_25=POISON)).fill(snapshots=[10, 20, 30, 40, 50])

    async def rounds():
        states, catalog = [GuardState()], await kraft.timeline.scan()
        for _ in range(5):
            states.append(await replay_round(kraft.timeline, catalog, states[-1], budget=1))
        return [state.fault and state.fault.offset for state in states[1:]]

    assert asyncio.run(rounds()) == [None, None, 25, 25, 25]


def test_a_snapshot_ahead_of_the_stored_log_does_not_shrink_the_reported_window(kraft):
    async def window():
        return await newest_window(kraft.timeline, await kraft.timeline.scan())

    kraft.fill([0, 20], [30])
    assert asyncio.run(window()) == TimeWindow(start=0, end=19)
