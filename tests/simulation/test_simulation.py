"""The simulation passes on the real code, and fails on each of these planted bugs."""

import math
import re
from collections import Counter
from dataclasses import replace

import pytest

from logkeel.archive.maintenance import consolidator, journal_merge, journal_passes
from logkeel.archive.objects.journal import RECENT, JournalName
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading import journals, timeline
from logkeel.archive.rules import journal_plan, prune_plan
from logkeel.archive.source import Continues
from logkeel.archive.writing import other_writers, rounds, shipper, snapshot_uploader, writer
from tests.simulation import cluster
from tests.simulation.__main__ import outcome
from tests.simulation.world import simulate


@pytest.mark.parametrize(
    "first", [0, 100, *(pytest.param(first, marks=pytest.mark.long) for first in range(200, 1000, 100))]
)
def test_every_promise_holds_under_faults(first):
    seen = sum((simulate(seed) for seed in range(first, first + 100)), Counter())
    events = ("crash", "pause", "standby", "timelines", "gaps", "restores", "prunes")
    of_topics = ("rebalances", "deleted topics", "rounds", "journal merges", "drains", "purges", "rot")
    assert [event for event in (*events, *of_topics) if not seen[event]] == []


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


def acknowledging_a_round_that_failed(patch):
    note = rounds.Round.note_attempt
    patch(rounds.Round, "note_attempt", lambda self, error: note(self, None))


def writing_no_format_marker(patch):
    async def skip(self):
        self.timeline.marked = True

    patch(writer.Writer, "write_marker", skip)


def replacing_another_writers_journals(patch):
    find = journal_plan.find_replaced

    def regardless(names, unsound):
        anonymous = {name._replace(writer=""): name for name in names}
        found = find(anonymous, {name._replace(writer="") for name in unsound})
        return {anonymous[name]: anonymous[cover] for name, cover in found.items()}

    patch(journal_passes, "find_replaced", regardless)


def letting_a_damaged_journal_replace_others(patch):
    find = journal_plan.find_replaced
    patch(journals, "find_replaced", lambda names, unsound: find(names, ()))


def deleting_journals_before_the_read_back(patch):
    merge = journal_merge.JournalMerge.replace_inputs

    async def unchecked(self):
        self._journals.unsound.discard(name := await merge(self))
        return name

    patch(journal_merge.JournalMerge, "replace_inputs", unchecked)


def trusting_a_peers_merge_unread(patch):
    async def sound(*_):
        return True

    patch(journal_passes, "is_sound", sound)


def moving_out_without_a_read_back(patch):
    async def upload(self, writer, sealed):
        await writer.upload(sealed)

    patch(journal_merge.JournalMerge, "_move_out", upload)


def dropping_a_member_that_begins_below_the_floor(patch):
    def begins_below(entry, floor):
        return any(span.start < floor.get(span.partition, 0) for span in entry.spans)

    patch(journal_merge, "lies_below", begins_below)


def listing_journals_after_segments(patch):
    async def scan(self):
        kinds = (Kind.PART, Kind.SEGMENT, Kind.SNAPSHOT, Kind.GAP)
        own = await self.describe([entry for kind in kinds for entry in await self.list(kind)])
        return self.catalog_of([*await self.list_members(), *own])

    real = timeline.Timeline.scan
    patch(timeline.Timeline, "scan", lambda self: real(self) if self.controller else scan(self))


def passing_over_rounds_that_nothing_replaces(patch):
    start = JournalName.start_in

    async def list_past(self, folder, opened, skips):
        listed = await self._store.list(folder)
        ends = {name.writer: start(name._replace(last=name.last + 2), folder) for name in opened}
        return [each for each in listed if each.key > ends.get(each.key[len(folder) :][:16], "")]

    real = journals.Journals._list_past
    patch(journals.Journals, "_list_past", lambda *given: (list_past if given[1] == RECENT else real)(*given))


def purging_nothing(patch):
    async def skip(self, timelines):
        pass

    patch(journal_passes.JournalMaintenance, "purge", skip)


def never_draining_a_silent_writer(patch):
    patch(journal_passes, "_SILENT_AFTER", math.inf)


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
        (acknowledging_a_round_that_failed, "was called durable, and is not"),
        (writing_no_format_marker, "a reader of format 1 would miss"),
        (replacing_another_writers_journals, "deleting .* lost offset"),
        (letting_a_damaged_journal_replace_others, "a listing lacks|a restore failed"),
        (deleting_journals_before_the_read_back, "deleting .* lost offset"),
        (trusting_a_peers_merge_unread, "deleting .* lost offset"),
        (moving_out_without_a_read_back, "deleting .* lost offset"),
        (dropping_a_member_that_begins_below_the_floor, "deleting .* lost offset"),
        (listing_journals_after_segments, "a listing lacks|a restore failed"),
        (passing_over_rounds_that_nothing_replaces, "a listing lacks"),
        (purging_nothing, "a purge left a journal"),
        (never_draining_a_silent_writer, "no convergence: topic-journals"),
    ],
)
def test_a_planted_bug_is_caught(plant, symptom, monkeypatch):
    plant(monkeypatch.setattr)
    violations = (found for found in map(outcome, range(500)) if isinstance(found, str))
    assert any(re.search(symptom, violation) for violation in violations)
