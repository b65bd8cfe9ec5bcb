"""Replacing some journals of one writer by one, and moving topics out of them into their own segments.

The order is: write and read back the segments, write the journal, read it back. A crash between any two steps
leaves only surplus copies.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from logkeel.archive.backup import Backup
from logkeel.archive.objects.envelope import Contents, header_frame
from logkeel.archive.objects.journal import Journal, JournalName, pack_journal
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Offsets
from logkeel.archive.objects.runs import Disagreement, line_up
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Member, coverage_of
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.journal_plan import merged_name
from logkeel.archive.rules.merge_plan import chains
from logkeel.archive.rules.prune_plan import lies_below
from logkeel.archive.writing.writer import PreparedObject, Writer
from logkeel.base.tasks import fetch_all
from logkeel.errors import BackupDamaged, KeyUnavailable, LogkeelError, NotEncrypted, StoreDenied

_MEMBER_OVERHEAD = 4096
"""Bytes of bookkeeping for a member that is being merged."""
_MOST_KEPT_SEGMENTS = 4
_MEMBERS_PER_TURN = 128
"""More would delay each step of shipping. With fewer, merging could not keep up on a busy event loop."""


class InputDamaged(BackupDamaged):
    """A journal has proved damaged, so those that it had replaced count again. List, and plan anew."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Share:
    """Members of one timeline that become one part or segment."""

    timeline: Timeline
    members: Sequence[Member]
    moves_out: bool


class JournalMerge:
    def __init__(
        self,
        backup: Backup,
        policy: FlushPolicy,
        inputs: Sequence[Journal],
        *,
        move_out_from: float,
        active: Mapping[str, Timeline],
        floors: Mapping[str, Offsets] | None = None,
    ) -> None:
        """A timeline moves out if it has `move_out_from` bytes of batches here.

        `active` are those that this process writes, by folder. What retention has given up is dropped from a
        timeline that moves out, and from those that have one of the `floors`.
        """
        self._backup = backup
        self._journals = backup.journals
        self._policy = policy
        self._inputs = {journal.name: journal for journal in inputs}
        self._known_unsound = self._journals.unsound & self._inputs.keys()
        self._move_out_from = move_out_from
        self._active = active
        self._floors = floors or {}
        self._kept: dict[str, bytes] = {}
        self._unyielded = 0
        self.segments = 0
        self.refusal: LogkeelError | None = None
        """Why a topic that should have moved out is kept."""

    async def move_members(self) -> None:
        """All that is not kept for the new journal is then stored elsewhere, or given up."""
        shares: list[_Share] = []
        weight = 0
        # As many shares at a time as fit in a segment. They lie side by side in each journal.
        for folder in sorted({folder for journal in self._inputs.values() for folder in journal.members}):
            for share in self._shares_of(folder):
                await self._take_turns(share)
                shares.append(share)
                weight += sum(each.name.size + each.stored_size + _MEMBER_OVERHEAD for each in share.members)
                if weight >= self._policy.segment_bytes:
                    await self._rewrite_all(shares)
                    shares, weight = [], 0
        await self._rewrite_all(shares)

    async def replace_inputs(self) -> JournalName:
        await self.move_members()
        backup = self._backup
        name = merged_name(list(self._inputs), backup.runtime.chance.getrandbits(64))
        kept, self._kept = self._kept, {}
        size = sum(map(len, kept.values()))
        data = await backup.runtime.compute(size, partial(pack_journal, name, kept, backup.keyring))
        del kept
        await backup.encryption.require_writable()
        await backup.store.put(str(name), data)
        # These bytes were made from checked members, so a comparison stands for every other check.
        if await backup.store.get(str(name), first=len(data) + 1) != data:
            self._journals.unsound.add(name)
        self._journals.add(name, len(data))
        return name

    async def _take_turns(self, share: _Share) -> None:
        self._unyielded += len(share.members)
        if self._unyielded >= _MEMBERS_PER_TURN:
            self._unyielded = 0
            await asyncio.sleep(0)

    async def _rewrite_all(self, shares: Sequence[_Share]) -> None:
        stored = await self._fetch([entry for share in shares for entry in share.members])
        for share in shares:
            if not share.moves_out:
                await self._take_turns(share)
                await self._rewrite(share, stored)
        leaving = (share for share in shares if share.moves_out)
        await fetch_all(leaving, partial(self._move_or_keep, stored=stored))

    async def _move_or_keep(self, share: _Share, stored: dict[str, bytes]) -> None:
        """A topic whose own folder is out of order must not hold the others up."""
        try:
            await self._rewrite(share, stored)
        except (StoreDenied, NotEncrypted, KeyUnavailable) as error:
            if sum(map(len, self._kept.values())) > _MOST_KEPT_SEGMENTS * self._policy.segment_bytes:
                raise
            self.refusal = error
            share.timeline.stuck_in_journals = True
            await self._rewrite(replace(share, moves_out=False), stored)

    def _shares_of(self, folder: str) -> Iterator[_Share]:
        found = [
            self._journals.member(journal, folder, line)
            for journal in self._inputs.values()
            for line in journal.members.get(folder, ())
        ]
        moves_out = sum(member.name.size for member in found) >= self._move_out_from
        for identity, same in groupby(found, lambda member: member.header.identity):
            members, timeline = list(same), self._active.get(folder)
            if not (timeline and timeline.info.identity == identity):
                timeline = self._backup.timeline_of(members[0].header)
            for chain in chains(members, self._policy.segment_bytes):
                yield _Share(timeline=timeline, members=chain, moves_out=moves_out)

    async def _fetch(self, members: Sequence[Member]) -> dict[str, bytes]:
        """With one request for each journal."""
        by_journal: dict[JournalName, list[Member]] = {}
        for member in members:
            by_journal.setdefault(member.journal, []).append(member)
        stored: dict[str, bytes] = {}

        async def fetch(name: JournalName) -> None:
            start = min(member.start for member in by_journal[name])
            end = max(member.start + member.stored_size for member in by_journal[name])
            data = await self._journals.read(name, start, end - start)
            for member in by_journal[name]:
                stored[member.key] = data[member.start - start : member.start - start + member.stored_size]

        await fetch_all(by_journal, fetch)
        return stored

    async def _rewrite(self, share: _Share, stored: dict[str, bytes]) -> None:
        timeline = share.timeline
        floor = await timeline.pruned() if share.moves_out else self._floors.get(timeline.folder, {})
        loaded: dict[str, Contents] = {}
        damaged = []
        for entry in share.members:
            if not lies_below(entry, floor):
                try:
                    loaded[entry.key] = await timeline.load(entry, stored[entry.key])
                except ObjectDamaged:
                    damaged.append(entry)
        sound = [entry for entry in share.members if entry.key in loaded]
        for entry in damaged:
            if entry.journal not in self._known_unsound:
                raise InputDamaged(f"{entry.key} is damaged: {timeline.damage[entry.key].reason}")
            if not coverage_of(sound).holds(entry.spans):
                await self._set_aside(timeline, entry, stored[entry.key])
        for chain in [sound] if len(sound) == len(share.members) else chains(sound):
            try:
                await self._store(share, [loaded[entry.key] for entry in chain])
            except Disagreement:  # the timeline's own consolidation reports it
                for entry in chain:
                    await self._store(replace(share, moves_out=True), [loaded[entry.key]])

    async def _store(self, share: _Share, members: Sequence[Contents]) -> None:
        timeline, writer = share.timeline, Writer(share.timeline)
        runs = [run for contents in members for run in contents.runs]
        lined_up = await timeline.runtime.compute(
            sum(len(run.data) for run in runs), partial(line_up, runs, timeline.batch_format, exact=False)
        )
        captured_at = max(contents.header.captured_at for contents in members)
        sealed = await writer.seal_chains(
            Kind.SEGMENT if share.moves_out else Kind.PART, lined_up, captured_at
        )
        if share.moves_out:
            await self._move_out(writer, sealed)
        else:
            self._kept[sealed.entry.key] = sealed.data

    async def _move_out(self, writer: Writer, sealed: PreparedObject) -> None:
        segment = await writer.upload(sealed)
        try:
            await writer.timeline.load(segment)
        except ObjectDamaged:
            if self._policy.allow_delete:
                await writer.timeline.store.delete([segment.key])
            raise
        writer.timeline.stuck_in_journals = False
        self.segments += 1

    async def _set_aside(self, timeline: Timeline, member: Member, data: bytes) -> None:
        """A damaged member becomes an object of its own, to be reported and repaired like any other."""
        lines = self._inputs[member.journal].members[timeline.folder]
        _, _, text = next(line for line in lines if line.start == member.start).describe()
        header = header_frame(text)  # so that it tells its ranges, wherever the damage lies
        await timeline.store.put(member.header.key, header + data[len(header) :])


async def is_sound(backup: Backup, journal: Journal) -> bool:
    """Read a journal that another process wrote, and check every member."""
    data = await backup.journals.read(journal.name, 0, journal.size, again=True)
    for folder, lines in journal.members.items():
        for line in lines:
            member = backup.journals.member(journal, folder, line)
            try:
                await backup.timeline_of(member.header).load(
                    member, data[line.start : line.start + line.size]
                )
            except ObjectDamaged:
                return False
        await asyncio.sleep(0)
    return True
