"""The simulation passes on the real code, and fails on each of these planted bugs."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from logkeel.archive.maintenance import consolidator
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading import timeline
from logkeel.archive.rules import prune_plan
from logkeel.archive.source import Continues
from logkeel.archive.writing import other_writers, shipper, snapshot_uploader, writer
from tests.simulation import cluster
from tests.simulation.__main__ import outcome
from tests.simulation.world import simulate


@pytest.mark.parametrize(
    "first", [0, 100, *(pytest.param(first, marks=pytest.mark.long) for first in range(200, 1000, 100))]
)
def test_every_promise_holds_under_faults(first):
    seen = sum((simulate(seed) for seed in range(first, first + 100)), Counter())
    events = ("crash", "pause", "standby", "timelines", "gaps", "restores", "prunes")
    assert [event for event in (*events, "rebalances", "deleted topics") if not seen[event]] == []


def test_a_seed_replays_exactly():
    assert simulate(7) == simulate(7)


def deleting_before_the_read_back(patch):
    async def delete(self, segment, entries):
        await self._timeline.store.delete([entry.key for entry in entries])

    merge = consolidator.Consolidator._merge

    async def merge_unchecked(self, inputs):
        await merge(self, inputs)
        await delete(self, None, inputs)

    patch(consolidator.Consolidator, "_merge", merge_unchecked)


def acknowledging_before_the_upload(patch):
    upload = shipper.Shipper._upload

    async def eager(self, captures):
        self.backlog.durable = captures[-1].after
        await upload(self, captures)

    patch(shipper.Shipper, "_upload", eager)


def reusing_keys(patch):
    name = writer.Writer._name
    patch(writer.Writer, "_name", lambda *arguments: replace(name(*arguments), writer="0" * 16, serial=0))


def pruning_snapshots_at_the_floor_too(patch):
    useless = prune_plan.useless

    def greedy(catalog, floor):
        return [*useless(catalog, floor), *prune_plan.snapshots_at(catalog, floor)]

    patch(prune_plan, "useless", greedy)


def pruning_by_the_wall_clock_alone(patch):
    patch(prune_plan, "horizon_of", lambda *, keep, wall, **_: int((wall - keep) * 1000))


def a_standby_trusting_any_peer(patch):
    async def count(self, backlog):
        return len(backlog.captures) if self._ahead else 0

    patch(other_writers.OtherWriters, "count_stored", count)


def trusting_the_cluster_id(patch):
    async def judge(log, _, catalog):
        return Continues(cursor={0: min((await log.extent()).tip.end, catalog.ends[0])})

    patch(cluster, "judge_controller", judge)


def crossing_a_gap_without_a_base(patch):
    store = snapshot_uploader.SnapshotUploader.store_snapshots

    async def lazily(self, *, urgent=False):
        if not urgent:
            await store(self)

    patch(snapshot_uploader.SnapshotUploader, "store_snapshots", lazily)


def dropping_the_fuller_copy(patch):
    patch(consolidator, "holds", lambda *arguments, exact: True)


def listing_segments_once_and_first(patch):
    async def scan(self):
        kinds = (Kind.SEGMENT, Kind.PART, Kind.SNAPSHOT, Kind.GAP)
        members = await self.list_members()
        own = await self.describe([entry for kind in kinds for entry in await self.list(kind)])
        return self.catalog_of([*members, *own])

    patch(timeline.Timeline, "scan", scan)


def never_deleting(patch):
    async def keep(self, segment, entries):
        pass

    patch(consolidator.Consolidator, "_delete_held", keep)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (deleting_before_the_read_back, "deleting .* lost offset"),
        (acknowledging_before_the_upload, "was called durable, and is not"),
        (reusing_keys, "was used for two contents"),
        (pruning_snapshots_at_the_floor_too, "no snapshot at or after"),
        (pruning_by_the_wall_clock_alone, "inside the window"),
        (a_standby_trusting_any_peer, "was called durable, and is not"),
        (trusting_the_cluster_id, "puts history"),
        (crossing_a_gap_without_a_base, "no snapshot at or after"),
        (dropping_the_fuller_copy, "deleting .* lost offset"),
        (listing_segments_once_and_first, "a listing lacks|a restore failed"),
        (never_deleting, "no convergence"),
    ],
)
def test_a_planted_bug_is_caught(plant, symptom, monkeypatch):
    plant(monkeypatch.setattr)
    violations = (found for found in map(outcome, range(500)) if isinstance(found, str))
    assert any(re.search(symptom, violation) for violation in violations)
