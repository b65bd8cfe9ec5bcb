"""Reading a whole timeline back: every object, every batch, and every overlap."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from logkeel.archive.catalog import Catalog, Entry
from logkeel.archive.envelope import Contents
from logkeel.archive.keys import Kind
from logkeel.archive.reader import check_seam, read_snapshot
from logkeel.archive.runs import BatchFormat, Disagreement, Run
from logkeel.archive.runtime import prefetched
from logkeel.archive.timeline import ObjectDamaged, Timeline
from logkeel.errors import MalformedData, ObjectMissing
from logkeel.inspection.meter import Meter
from logkeel.inspection.status import TimelineStatus, timeline_status


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    kind: str
    """damaged, missing, disagreement or no_base."""
    message: str
    key: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    log: str
    timeline: int
    objects_read: int
    bytes_read: int
    findings: list[Finding]
    status: TimelineStatus
    """With the damage taken into account."""


async def verify_timeline(timeline: Timeline, meter: Meter) -> Verdict:
    read: dict[str, int] = {}
    disagreements: list[Finding] = []
    while True:
        catalog = await timeline.scan()
        contexts = await timeline.list(Kind.CONTEXT)
        unread = [e for e in (*catalog.objects, *catalog.snapshots, *contexts) if e.key not in read]
        meter.begin(f"Verifying {timeline}", sum(entry.stored_size for entry in unread))
        checker = Checker(timeline, meter)
        await checker.check([*unread, *catalog.gap_records])
        disagreements += checker.disagreements
        read.update(checker.read)
        if not checker.vanished:  # otherwise a merge has put their batches in a segment that is new
            break
    catalog = catalog.without(timeline.damage)
    return Verdict(
        log=timeline.info.log,
        timeline=timeline.info.number,
        objects_read=len(read),
        bytes_read=sum(read.values()),
        findings=[*findings_of(timeline, catalog), *disagreements],
        status=await timeline_status(timeline, catalog),
    )


def findings_of(timeline: Timeline, catalog: Catalog) -> list[Finding]:
    """What is known to be wrong, given all that has been read so far."""
    replaced = {
        entry.key
        for entry in catalog.damaged
        if entry.name.kind in (Kind.PART, Kind.SEGMENT)
        and (entry.header or timeline.controller)
        and catalog.covered.holds(entry.spans)
    }
    findings = [
        Finding(
            kind="damaged",
            key=key,
            message=f"{key} is damaged: {damage.reason}"
            + ("; other objects hold its offsets" if key in replaced else ""),
        )
        for key, damage in sorted(timeline.damage.items())
    ]
    findings += [
        Finding(kind="missing", message=f"missing: {span.describe(name_partition=not timeline.controller)}")
        for span in catalog.missing()
    ]
    if catalog.base_needed is not None:
        message = f"the end cannot be restored: there is no snapshot at or after offset {catalog.base_needed}"
        findings.append(Finding(kind="no_base", message=message))
    return findings


class Checker:
    """Reads objects back. Damage is recorded in the timeline."""

    def __init__(self, timeline: Timeline, meter: Meter) -> None:
        self._timeline = timeline
        self._meter = meter
        self.read: dict[str, int] = {}
        self.vanished = False
        self.disagreements: list[Finding] = []
        self._reaching: dict[int, list[tuple[Run, Entry]]] = {}
        """By partition: the runs read so far that the next object may overlap or adjoin."""

    async def check(self, entries: Sequence[Entry]) -> None:
        ordered = sorted(entries, key=lambda entry: (entry.name.position, -entry.name.end))
        loads = prefetched(ordered, self._load, lambda entry: entry.name.size or 8 * entry.stored_size)
        async with aclosing(loads):
            async for entry, contents in loads:
                if contents and entry.name.kind in (Kind.PART, Kind.SEGMENT):
                    await self._timeline.runtime.compute(
                        entry.name.size, partial(self._check_runs, entry, contents)
                    )
                self._meter.advance(entry.stored_size)

    async def _load(self, entry: Entry) -> Contents | None:
        contents = None
        try:
            if entry.name.kind is Kind.SNAPSHOT:
                async for _ in read_snapshot(self._timeline, entry):
                    pass
            else:
                contents = await self._timeline.load(entry)
        except ObjectMissing:
            self.vanished = True
            return None
        except ObjectDamaged:
            pass
        self.read[entry.key] = entry.stored_size
        return contents

    def _check_runs(self, entry: Entry, contents: Contents) -> None:
        timeline = self._timeline
        runs = [run for run in contents.runs if run.width]
        try:
            for run in runs:
                _check_batches(run, timeline.batch_format, dense=timeline.controller)
        except MalformedData as error:
            timeline.condemn(entry, str(error))
            return
        for run in runs:
            reaching = [(r, e) for r, e in self._reaching.get(run.partition, []) if r.end >= run.start]
            for before, holder in reaching:
                try:
                    if before.overlaps(run) or before.end == run.start:
                        check_seam(timeline, before, holder, run, entry)
                except Disagreement as error:
                    self.disagreements.append(Finding(kind="disagreement", key=entry.key, message=str(error)))
                    break
            self._reaching[run.partition] = [*reaching, (run, entry)]


def _check_batches(run: Run, batch_format: BatchFormat, *, dense: bool) -> None:
    offset, records = run.start, 0
    for start, end, count, _, _ in batch_format.split(run.data, check=True):
        if start < offset or (dense and start != offset):
            raise MalformedData(f"a batch at offset {start} follows one that ends at {offset}")
        offset = end
        records += count
    if offset > run.end or (dense and offset != run.end) or records != run.records:
        raise MalformedData(f"its batches of partition {run.partition} are not those that its header names")
