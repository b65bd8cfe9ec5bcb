"""The slow work on a timeline that is being written: a look for deletions, repair, and consolidation."""

import asyncio
import math
from collections.abc import Sequence

from logkeel.archive.maintenance.consolidator import Consolidator
from logkeel.archive.maintenance.deletion_watch import DeletionWatch
from logkeel.archive.maintenance.repair import delete_replaced_snapshots, refill
from logkeel.archive.objects.journal import JOURNALS
from logkeel.archive.objects.ranges import Coverage, Offsets, between
from logkeel.archive.rules.catalog import Catalog, Entry, coverage_of
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.source import Session
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.shipper import Shipper
from logkeel.base.tasks import monotonic, wait_for
from logkeel.errors import LogkeelError, SourceChanged

_STANDBY_SLOWDOWN = 6
_QUIET_PASSES = 72
"""With nothing written, only one pass in this many consolidates: every six hours by default."""


class Maintenance:
    def __init__(
        self,
        shipper: Shipper,
        session: Session,
        catalog: Catalog,
        deletions: DeletionWatch,
        progress: Progress,
        retrier: Retrier,
        policy: FlushPolicy,
        budget: MemoryBudget,
    ) -> None:
        self._shipper = shipper
        self._timeline = shipper.writer.timeline
        self._session = session
        self._learn(catalog)
        self._deletions = deletions
        self._progress = progress
        self._retrier = retrier
        self._policy = policy
        self._budget = budget
        self._consolidator = Consolidator(shipper.writer, policy, retrier)
        self._requested = asyncio.Event()
        self._consolidated_at = -math.inf
        self._looked: Sequence[Entry] | None = None
        """What the last look for deletions found of a topic. It spares each topic a listing of its own."""
        self._unsound = bool(catalog.missing() or catalog.damaged)
        self._left_holes = False
        """The last repair did. If a peer fills them, only another repair reports the log whole again."""
        self._repair_requested = False
        """Since the last repair began."""
        self._new_damage = False
        """An object has proved damaged since the last repair began."""
        self._timeline.on_damage = self._note_damage

    def _learn(self, catalog: Catalog) -> None:
        """The catalog itself is not kept: it holds a header for each of a topic's parts in journals."""
        self._pruned, self._excused = catalog.pruned, catalog.excused
        self._damaged_side_objects = sum(not entry.name.kind.holds_batches for entry in catalog.damaged)

    def _note_damage(self) -> None:
        self._new_damage = True

    def request_repair(self) -> None:
        self._unsound = self._repair_requested = True
        self._requested.set()

    async def watch(self) -> None:
        """Look for deletions once in each interval, at the same moment as every other log of this process."""
        interval, skipped, still = self._policy.consolidate_interval, 0, 0
        while True:
            before = self._shipper.backlog.durable
            await asyncio.sleep(math.ceil(monotonic() / interval + 0.01) * interval - monotonic())
            still = still + 1 if self._shipper.backlog.durable == before else 0
            # While the log moves, a standby knows that a writer is alive, which looks in its place.
            writer_alive = self._timeline.controller and self._shipper.standby and still < 2
            skipped += 1
            if not writer_alive or skipped >= _STANDBY_SLOWDOWN or self._shipper.unaccepted_gaps:
                skipped = 0
                await self._retrier.persist("listing", self._look)

    async def _look(self) -> None:
        durable = self._shipper.backlog.durable
        listed, changed = await self._deletions.look()
        data = None if listed is None else [entry for entry in listed if entry.name.kind.holds_batches]
        if changed or (data is not None and self._looks_unsound(data, durable)):
            self.request_repair()
        elif listed is not None and data is not None and not self._timeline.controller:
            self._progress.note_listing(self._timeline.catalog_of(listed))
            self._looked = _own(data)
            self._requested.set()

    async def run(self) -> None:
        skipped, controller = 0, self._timeline.controller
        looked_at: object = self._shipper.backlog.durable
        while True:
            interval = self._policy.consolidate_interval * self._timeline.runtime.chance.uniform(0.9, 1.1)
            if not self._unsound:
                await wait_for(self._requested, interval if controller else None)
            self._requested.clear()
            listed, self._looked = self._looked, None
            written = self._shipper.backlog.durable if listed is None else hash(tuple(e.key for e in listed))
            busy = written != looked_at or self._consolidator.unfinished or self._damaged_side_objects
            every = _QUIET_PASSES if not busy else _STANDBY_SLOWDOWN if self._shipper.standby else 1
            skipped += 1
            if skipped < every and not self._unsound and not self._new_damage:
                continue
            skipped, looked_at = 0, written
            try:
                if listed is None or self._unsound:
                    await self.run_pass()
                else:
                    await self._consolidate(listed, eager=False)
            except SourceChanged:
                raise
            except LogkeelError as error:
                await self._retrier.pause("maintenance", error)
            else:
                self._retrier.clear("maintenance")

    async def run_once(self) -> None:
        """For a process that then ends. What its merges find damaged, it must repair too."""
        await self.run_pass(eager=True)
        if self._unsound:
            await self.run_pass(eager=True)

    async def run_pass(self, *, eager: bool = False) -> None:
        durable = self._shipper.backlog.durable
        listed: Sequence[Entry] = [*await self._timeline.list_members(), *await self._consolidator.list()]
        if self._unsound or self._looks_unsound(listed, durable):
            try:
                listed = await self._repair(durable)
            except SourceChanged:
                raise
            except LogkeelError:
                # A repair is retried within seconds, and may fail for days. Parts must not pile up meanwhile.
                if monotonic() >= self._consolidated_at + self._policy.consolidate_interval:
                    await self._consolidate(listed, eager=eager)
                raise
        await self._consolidate(listed, eager=eager)

    async def _consolidate(self, listed: Sequence[Entry], *, eager: bool) -> None:
        async with self._budget.heavy_work:
            await self._consolidator.consolidate(
                _own(listed), pruned=self._pruned, standby=self._shipper.standby, eager=eager
            )
        self._consolidated_at = monotonic()
        if self._damaged_side_objects:
            await self._review_side_objects()
        self._progress.disputed_objects = len(self._consolidator.disputed)
        damaged_data = len(listed) - len(self._timeline.sound(listed))
        self._progress.damaged_objects = damaged_data + self._damaged_side_objects
        self._unsound = self._unsound or self._new_damage

    async def _review_side_objects(self) -> None:
        """Since the last look, a sound snapshot may have been uploaded, or a bad one deleted by hand."""
        self._learn(catalog := await self._timeline.scan())
        if self._policy.allow_delete and (keys := await delete_replaced_snapshots(self._timeline, catalog)):
            self._retrier.logger.info("deleted a damaged snapshot that has a sound copy", keys=keys)
            self._learn(await self._timeline.scan())

    def _looks_unsound(self, listed: Sequence[Entry], durable: Offsets) -> bool:
        holes = coverage_of(self._timeline.sound(listed)).holes(between({}, durable))
        return not self._excused.holds(holes) or self._new_damage or self._left_holes

    async def _repair(self, durable: Offsets) -> Sequence[Entry]:
        self._unsound, self._new_damage, self._repair_requested = True, False, False
        catalog = await self._deletions.put_back(durable, overwrite=self._policy.allow_delete)
        self._note(catalog, durable)
        # What lies past `durable` is the shipper's to read, or is beyond a source that lags.
        reachable = Coverage(between({}, durable))
        if holes := [piece for hole in catalog.missing(durable) for piece in reachable.within(hole)]:
            async with self._budget.heavy_work:
                limit = 2 * self._policy.segment_bytes
                await refill(self._shipper.writer, self._session, holes, self._retrier, limit)
            catalog = await self._survey(durable)
        if await self._deletions.settle(catalog, durable):
            catalog = await self._survey(durable)
        self._unsound = self._repair_requested
        damaged_data = (e for e in catalog.damaged if e.name.kind.holds_batches)
        return [*catalog.objects, *damaged_data]

    async def _survey(self, durable: Offsets) -> Catalog:
        self._note(catalog := await self._timeline.scan(), durable)
        await self._shipper.side_files.learn(catalog)
        return catalog

    def _note(self, catalog: Catalog, durable: Offsets) -> None:
        self._learn(catalog)
        self._left_holes = bool(catalog.missing(durable))
        self._shipper.note_catalog(catalog, durable)


def _own(listed: Sequence[Entry]) -> Sequence[Entry]:
    return [entry for entry in listed if not entry.key.startswith(JOURNALS)]
