"""Reading a whole timeline back: every object, every batch, every overlap, and a KRaft log's replay."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from logkeel.archive.objects.envelope import Contents
from logkeel.archive.objects.keys import TIMELINE_FILE, Kind
from logkeel.archive.objects.ranges import Offsets, position
from logkeel.archive.objects.runs import BatchFormat, Disagreement, Run
from logkeel.archive.reading.overlap_check import Overlaps, check_overlap
from logkeel.archive.reading.reader import read_snapshot
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.prune_plan import BEHIND_SNAPSHOT, floor_detail, is_removed, lacks_folded_base
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import prefetched
from logkeel.errors import MalformedData, ObjectMissing
from logkeel.formats.log_kinds import is_replayable
from logkeel.inspection.status import TimelineStatus, timeline_status
from logkeel.inspection.verify.kraft_faults import ReplayFault

NO_SETTINGS = (
    "the topic's settings, such as cleanup.policy, are not stored; allow the daemon's login DescribeConfigs "
    "on it"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    kind: str
    """docs/reference/verification.md lists them."""
    message: str
    key: str | None = None
    offset: int | None = None
    """Where a replay went wrong."""
    made_good: bool = False
    """A damaged object that no restore needs, since others hold the same."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    log: str
    timeline: int
    objects_read: int
    bytes_read: int
    snapshots_compared: int | None
    """How many snapshots equal a replay of the log before them. None if the log was not replayed."""
    findings: list[Finding]
    status: TimelineStatus
    """With the damage taken into account."""


async def verify_timeline(timeline: Timeline, bar: ProgressBar, *, replay: bool, newest: bool) -> Verdict:
    """An earlier timeline may have ended before anything was stored in it. The `newest` has no excuse."""
    read: dict[str, int] = {}
    disagreements: list[Finding] = []
    while True:
        catalog = await timeline.scan()
        contexts = await timeline.list(Kind.CONTEXT)
        unread = [e for e in (*catalog.objects, *catalog.snapshots, *contexts) if e.key not in read]
        bar.begin(f"Verifying {timeline}", sum(entry.stored_size for entry in unread))
        checker = ObjectChecker(timeline, catalog, bar)
        unsound = set(timeline.journals.unsound)
        await checker.check([*unread, *catalog.gap_records])
        disagreements += checker.disagreements
        read.update(checker.read)
        # Otherwise a merge has moved batches, or what a damaged journal had replaced counts again.
        if not checker.vanished and timeline.journals.unsound <= unsound:
            break
    catalog = catalog.without(timeline.damage)
    compared, faults, too_early = None, [], False
    if replay and is_replayable(timeline.info.log):
        from logkeel.inspection.verify.kraft_audit import audit_log

        audit = await audit_log(timeline, catalog, try_folding=True, bar=bar)
        too_early = audit.too_early
        compared, faults = len(audit.agreed), [_finding_of(fault) for fault in audit.faults]
    findings = [*findings_of(timeline, catalog, contexts), *disagreements, *faults]
    if newest and timeline.controller and not (findings or catalog.windows or is_removed(catalog)):
        findings.append(Finding(kind="no_base", message="nothing can be restored: no log is stored"))
    if newest:
        findings += lack_of_settings(catalog, contexts)
    if newest and too_early and not (findings or is_removed(catalog)):
        message = "nothing can be restored: the stored log ends before the cluster was set up"
        findings.append(Finding(kind="no_base", message=message))
    return Verdict(
        log=timeline.info.log,
        timeline=timeline.info.number,
        objects_read=len(read),
        bytes_read=sum(read.values()),
        snapshots_compared=compared,
        findings=findings,
        status=await timeline_status(timeline, catalog),
    )


def lack_of_settings(catalog: Catalog, contexts: Sequence[Entry]) -> list[Finding]:
    """Without them, a compacted topic would come back as one whose records expire."""
    if catalog.info.identity.controller or contexts or is_removed(catalog):
        return []
    return [Finding(kind="no_settings", message=NO_SETTINGS)]


def _finding_of(fault: ReplayFault) -> Finding:
    advice = {
        "poison": f"; `restore kraft --drop-offset {fault.offset}` leaves it out",
        "bad_snapshot": f" ({fault.key})",
    }
    message = fault.message + advice.get(fault.kind, "")
    return Finding(kind=fault.kind, message=message, key=fault.key, offset=fault.offset)


def findings_of(
    timeline: Timeline, catalog: Catalog, contexts: Sequence[Entry], durable: Offsets | None = None
) -> list[Finding]:
    """What is known to be wrong, given all that has been read so far."""
    damaged = [*catalog.damaged, *(entry for entry in contexts if entry.key in timeline.damage)]
    spare = {entry.key: _is_redundant(timeline, catalog, contexts, entry) for entry in damaged}
    findings = [
        Finding(
            kind="damaged",
            key=key,
            message=f"{key} is damaged: {damage.reason}"
            + ("; other objects hold its offsets" if spare.get(key) else ""),
            made_good=spare.get(key, False),
        )
        for key, damage in sorted(timeline.damage.items())
        if key in spare or key.endswith(TIMELINE_FILE)
    ]
    findings += [
        Finding(kind="missing", message=f"missing: {span.describe(name_partition=not timeline.controller)}")
        for span in catalog.missing(durable)
    ]
    if catalog.base_needed is not None and not is_removed(catalog):
        message = f"the end cannot be restored: there is no snapshot at or after offset {catalog.base_needed}"
        findings.append(Finding(kind="no_base", message=message))
    elif lacks_folded_base(catalog):
        message = "the snapshot that holds the keys from before the pruned point is damaged or missing"
        findings.append(Finding(kind="no_base", message=message))
    elif timeline.controller and floor_detail(catalog) == BEHIND_SNAPSHOT:
        floor = catalog.pruned[0]
        if not any(window.start <= floor <= window.end for window in catalog.windows):
            message = (
                f"the snapshot at offset {floor}, behind which the log was pruned, is damaged or missing"
            )
            findings.append(Finding(kind="no_base", message=message))
    return findings


def _is_redundant(timeline: Timeline, catalog: Catalog, contexts: Sequence[Entry], entry: Entry) -> bool:
    name = entry.name
    match name.kind:
        case Kind.PART | Kind.SEGMENT if entry.header or timeline.controller:
            return catalog.covered.holds(entry.spans)
        case Kind.PART | Kind.SEGMENT:  # its ranges are unknown, so it is spare only if nothing is lacking
            return name.end <= position(catalog.ends) and not catalog.missing()
        case Kind.SNAPSHOT if timeline.controller:
            return any(window.start <= name.position <= window.end for window in catalog.windows)
        case Kind.SNAPSHOT:
            return any(other.name.position >= name.position for other in catalog.snapshots)
        case Kind.CONTEXT:
            return any(
                other.name.subject == name.subject and other.name.position >= name.position
                for other in timeline.sound(contexts)
            )
        case _:
            return not catalog.missing()


class ObjectChecker:
    """Reads objects back. Damage is recorded in the timeline."""

    def __init__(self, timeline: Timeline, catalog: Catalog, bar: ProgressBar) -> None:
        self._timeline = timeline
        self._overlaps = Overlaps(catalog.objects)
        self._bar = bar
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
                if contents:
                    await self._timeline.runtime.compute(
                        entry.name.size, partial(self._check_runs, entry, contents)
                    )
                self._bar.advance(entry.stored_size)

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
        # Only the name of a part or segment tells its size, so no other may wait in the window.
        return contents if entry.name.kind in (Kind.PART, Kind.SEGMENT) else None

    def _check_runs(self, entry: Entry, contents: Contents) -> None:
        timeline = self._timeline
        runs = [run for run in contents.runs if run.width]
        try:
            for run in runs:
                _check_batches(run, timeline.batch_format, dense=timeline.controller)
        except MalformedData as error:
            timeline.mark_damaged(entry, str(error))
            return
        for run in runs:
            reaching = [(r, e) for r, e in self._reaching.get(run.partition, []) if r.end >= run.start]
            for before, holder in reaching:
                try:
                    if before.overlaps(run) or before.end == run.start:
                        check_overlap(timeline, before, holder, run, entry)
                except Disagreement as error:
                    self.disagreements.append(Finding(kind="disagreement", key=entry.key, message=str(error)))
                    break
            self._reaching[run.partition] = [*reaching, (self._overlaps.for_overlap(run, entry), entry)]


def _check_batches(run: Run, batch_format: BatchFormat, *, dense: bool) -> None:
    offset, records = run.start, 0
    for start, end, count, _, _ in batch_format.split(run.data, check=True):
        if start < offset or (dense and start != offset):
            raise MalformedData(f"a batch at offset {start} follows one that ends at {offset}")
        offset = end
        records += count
    if offset > run.end or (dense and offset != run.end) or records != run.records:
        raise MalformedData(f"its batches of partition {run.partition} are not those that its header names")
