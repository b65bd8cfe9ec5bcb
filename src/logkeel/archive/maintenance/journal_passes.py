"""When journals are merged, drained and deleted.

A daemon merges its own journals as they come, and drains them every hour: each topic's share moves into a
segment, and an empty journal replaces them all. It drains those of a writer that has fallen silent, too.

A journal is deleted only once another that replaces it has been read back, and is still there.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import structlog

from logkeel.archive.backup import Backup
from logkeel.archive.maintenance.journal_merge import InputDamaged, JournalMerge, is_sound
from logkeel.archive.objects.journal import Journal, JournalName
from logkeel.archive.objects.ranges import Offsets
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.journal_plan import find_replaced, is_crowded, plan_merge, stretches
from logkeel.archive.rules.prune_plan import lies_below
from logkeel.archive.writing.retrier import Retrier
from logkeel.base.tasks import monotonic, wait_for
from logkeel.errors import ObjectMissing, StoreUnavailable

ACTIVITY = "journals"
_DRAIN_AFTER, _DRAIN_AFTER_IF_KEPT, _SILENT_AFTER = 12, 288, 2
"""In consolidation intervals. Where deletes are forbidden no retention waits, and every segment stays."""
_LONGEST_GRACE = 60.0
"""Every listing of journals would otherwise hold hundreds of rounds that no reader needs."""
_ATTEMPTS = 20


class JournalMaintenance:
    def __init__(
        self,
        backup: Backup,
        policy: FlushPolicy,
        writer: str | None = None,
        active: Callable[[], Mapping[str, Timeline]] = dict,
    ) -> None:
        """`writer` is this process's id. `active` gives the timelines that it writes, by folder."""
        self._backup = backup
        self._journals = backup.journals
        self._policy = policy
        self._writer = writer
        self._active = active
        self._checked: set[JournalName] = set()
        self._salvaged: set[JournalName] = set()
        self._since: dict[tuple[str, int], float] = {}
        """Since when each own stretch has had members, and each other writer's has had no new round."""
        self._replaced_since: dict[JournalName, float] = {}
        self._logger = structlog.get_logger().bind(log=ACTIVITY)

    async def run(self, written: asyncio.Event, retrier: Retrier) -> None:
        """`written` is set after each round of this process."""
        interval, due = self._policy.consolidate_interval, 0.0
        while True:
            await wait_for(written, due - monotonic())
            written.clear()
            try:
                if monotonic() >= due:
                    await self._journals.look(max_age=interval)
                    await self.run_pass()
                    due = monotonic() + interval * self._backup.runtime.chance.uniform(0.9, 1.1)
                elif self._next_merge():
                    await self.run_pass()
            except Exception as error:  # noqa: BLE001 - not even a bug here may end the daemon
                await retrier.pause(ACTIVITY, error)
                due = 0.0
            else:
                retrier.clear(ACTIVITY)

    async def run_pass(self) -> None:
        """By the latest listing, and what this process has written since."""
        await self._until_done(self._merge_and_drain)
        await self._delete_replaced(min(self._policy.grace, _LONGEST_GRACE))

    async def purge(self, timelines: Sequence[Timeline]) -> None:
        """Write each journal anew that holds what retention has given up of these, and delete the old one."""
        journals = self._journals
        floors = {timeline.folder: await timeline.pruned() for timeline in timelines}

        async def rewrite() -> None:
            members = ((each, floor) for folder, floor in floors.items() for each in journals.members(folder))
            holding = {member.journal for member, floor in members if lies_below(member, floor)}
            for stretch in self._stretches():
                damaged = not journals.unsound.isdisjoint(stretch)
                for inputs in [stretch] if damaged else ([name] for name in stretch):
                    if not holding.isdisjoint(inputs):
                        await self._merge(inputs, math.inf, floors)
            while replaced := find_replaced(journals.listed, journals.unsound):
                await self._delete_replaced(0)
                if not replaced.keys().isdisjoint(journals.listed):
                    raise InputDamaged("what replaces a journal has vanished, or has proved damaged")
                if journals.passed_over:
                    await journals.look()

        await journals.look()
        await self._until_done(rewrite)

    async def _until_done(self, work: Callable[[], Awaitable[None]]) -> None:
        for _ in range(_ATTEMPTS):
            try:
                await self._journals.open_added()
                await self._salvage()
                return await work()
            except (ObjectMissing, InputDamaged):
                await self._journals.look()
        raise StoreUnavailable("the journals change faster than they can be merged")

    def _stretches(self) -> list[list[JournalName]]:
        """A journal whose index cannot be read may be anyone's forgery, and its name counts for nothing."""
        journals = self._journals
        replaced = find_replaced(journals.listed, journals.unsound)
        unreadable = {name for name, journal in journals.live.items() if journal.fault}
        return list(stretches(journals.listed.keys() - replaced.keys() - unreadable))

    def _next_merge(self) -> Sequence[JournalName]:
        sizes = {name: listed.size for name, listed in self._journals.listed.items()}
        own = (stretch for stretch in self._stretches() if stretch[0].writer == self._writer)
        plans = (plan_merge(stretch, sizes, self._policy.segment_bytes) for stretch in own)
        return next((plan for plan in plans if plan and self._journals.unsound.isdisjoint(plan)), ())

    async def _merge_and_drain(self) -> None:
        for _ in range(len(self._journals.listed)):
            if not (inputs := self._next_merge()):
                break
            await self._merge(inputs, self._policy.worth_an_object)
        await self._journals.open_added()
        filled = {self._mark(stretch): stretch for stretch in self._stretches() if self._folders(stretch)}
        self._since = {mark: self._since.get(mark, monotonic()) for mark in filled}
        for mark, stretch in filled.items():
            crowded = stretch[0].writer == self._writer and is_crowded(stretch)
            if self._is_due(stretch, self._since[mark]):
                await self._merge(stretch, 0)
                del self._since[mark]
            elif crowded or not self._journals.unsound.isdisjoint(stretch):
                # What stays must fit in one journal.
                even_share = self._policy.segment_bytes / max(len(self._folders(stretch)), 1)
                await self._merge(stretch, min(even_share, self._policy.worth_an_object))

    def _mark(self, stretch: Sequence[JournalName]) -> tuple[str, int]:
        writer = stretch[0].writer
        return writer, stretch[0].first if writer == self._writer else max(stretch).last

    def _folders(self, stretch: Sequence[JournalName]) -> set[str]:
        journals = filter(None, map(self._journals.live.get, stretch))
        return {folder for journal in journals for folder in journal.members}

    def _is_due(self, stretch: Sequence[JournalName], since: float) -> bool:
        waited = (monotonic() - since) / self._policy.consolidate_interval
        if stretch[0].writer == self._writer:
            return waited >= (_DRAIN_AFTER if self._policy.allow_delete else _DRAIN_AFTER_IF_KEPT)
        return max(waited, self._age(stretch) / self._policy.consolidate_interval) >= _SILENT_AFTER

    def _age(self, names: Iterable[JournalName]) -> float:
        """By the store's clock, so that a short-lived process acts too. A wrong one costs only requests."""
        listed = map(self._journals.listed.get, names)
        return self._backup.runtime.wall() - max((each and each.modified) or math.inf for each in listed)

    async def _merge(
        self, names: Sequence[JournalName], move_out_from: float, floors: Mapping[str, Offsets] | None = None
    ) -> None:
        inputs = await self._open_inputs(names)
        merge = JournalMerge(
            self._backup,
            self._policy,
            inputs,
            move_out_from=move_out_from,
            active=self._active(),
            floors=floors,
        )
        name = await merge.replace_inputs()
        if name in self._journals.unsound:
            raise InputDamaged(f"{name} does not read back")
        self._checked.add(name)
        if merge.refusal:
            self._logger.error(f"a topic stays in the journals: {merge.refusal}")
        if merge.segments:
            self._logger.info("moved topics out of journals", journals=len(names), segments=merge.segments)

    async def _open_inputs(self, names: Sequence[JournalName]) -> Sequence[Journal]:
        """A damaged journal is merged only with all that it had replaced, which may hold the sound copy."""
        journals = self._journals
        damaged = journals.unsound.intersection(names)
        await (journals.look() if damaged else journals.open_added())  # a listing skips what is replaced
        inputs = [journal for name in names if (journal := journals.live.get(name)) and not journal.fault]
        counting = (name for stretch in self._stretches() for name in stretch)
        left_out = any(
            find_replaced([name, each], ()) for name in counting if name not in names for each in damaged
        )
        if len(inputs) < len(names) or left_out or damaged != journals.unsound.intersection(names):
            raise InputDamaged("a journal was replaced, or has proved damaged")
        return inputs

    async def _salvage(self) -> None:
        """Move out what can be found in a journal whose index is damaged. It goes if that is all."""
        for journal in list(self._journals.live.values()):
            if journal.fault and journal.name not in self._salvaged:
                self._logger.error(f"{journal.name} is damaged: {journal.fault}")
                merge = JournalMerge(
                    self._backup, self._policy, [journal], move_out_from=0, active=self._active()
                )
                await merge.move_members()
                if merge.refusal:
                    raise merge.refusal
                if self._policy.allow_delete and not self._journals.hides_parts(journal):
                    await self._delete([journal.name])
                self._salvaged.add(journal.name)

    async def _delete_replaced(self, grace: float) -> None:
        journals, now = self._journals, monotonic()
        await journals.open_added()
        self._checked &= journals.listed.keys()
        self._salvaged &= journals.listed.keys()
        if not self._policy.allow_delete:
            return
        covers = find_replaced(journals.listed, journals.unsound)
        self._replaced_since = {name: self._replaced_since.get(name, now) for name in covers}
        due: dict[JournalName, list[JournalName]] = {}
        for name, cover in covers.items():
            # A living writer deletes its own, and need not read back again what replaces them.
            wait = grace + (self._policy.consolidate_interval if grace and name.writer != self._writer else 0)
            if max(now - self._replaced_since[name], self._age([cover, name])) >= wait:
                due.setdefault(cover, []).append(name)
        for cover, names in due.items():
            with suppress(ObjectMissing):
                if await self._reads_back(cover):
                    await self._delete(names)
        replacing = set(find_replaced(journals.listed, journals.unsound).values())
        skipped = {name.writer for name in journals.passed_over}
        empty = (name for name, journal in journals.live.items() if not (journal.members or journal.fault))
        await self._delete([name for name in empty if name not in replacing and name.writer not in skipped])

    async def _reads_back(self, name: JournalName) -> bool:
        if name in self._checked:
            await self._journals.read(name, 0, 1, again=True)
        elif (journal := self._journals.live.get(name)) and await is_sound(self._backup, journal):
            self._checked.add(name)
        return name in self._checked and name not in self._journals.unsound

    async def _delete(self, names: Sequence[JournalName]) -> None:
        if names:
            await self._backup.store.delete([str(name) for name in names])
            self._journals.forget(names)
