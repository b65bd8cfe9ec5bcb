"""The replay guard: whether a KRaft log may be pruned behind a snapshot, and its scheduled replays.

Invariants:
- A snapshot stands in for the log before it only if it equals the replay of that log, and the log after it
  replays cleanly to the end of the backup.
- Once a fault is known, nothing is pruned until a replay of the same place is clean.
"""

from dataclasses import replace
from functools import partial

from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.progress_bar import ProgressBar
from logkeel.inspection.verify.kraft_audit import Audit, audit_log
from logkeel.inspection.verify.kraft_faults import GuardState, ReplayFault


async def guard_prune(
    timeline: Timeline,
    catalog: Catalog,
    offset: int,
    state: GuardState,
    *,
    every_snapshot: bool = False,
    accepted: int | None = None,
    bar: ProgressBar | None = None,
) -> GuardState:
    """The result's `objection` is None if the snapshots at `offset` pass.

    Unless `every_snapshot` is set, only they and the newest are compared. `accepted` is an offset up to which
    the operator has put up with faults: the first snapshot past it is then taken on trust.
    """
    if fault := await _unresolved_fault(timeline, catalog, state):
        return replace(state, fault=fault, objection=fault.message)
    offsets = [entry.name.position for entry in catalog.snapshots]
    end = catalog.ends.get(0, 0)
    start = 0 if accepted is None else min([offset, *(place for place in offsets if place > accepted)])
    only = None if every_snapshot else {offset, max(place for place in offsets if place <= end)}
    known = state.clean_through if offset < state.clean_through and state.clean_through in offsets else None
    audit = partial(audit_log, timeline, catalog, only=only)
    if known is None:
        first = last = await audit(start=start, end=end, try_folding=True, bar=bar)
    else:
        first = await audit(start=start, end=offset, bar=bar)
        last = await audit(start=known, end=end, try_folding=True)

    faults = [*first.faults, *last.faults]
    if accepted is not None and accepted < start:
        skipped = await audit_log(timeline, catalog, start=accepted, end=start, only=())
        faults = [*(fault for fault in skipped.faults if fault.offset > accepted), *faults]
    if faults:
        return replace(state, fault=faults[0], objection=faults[0].message)
    objection = first.disagreement or last.disagreement
    if offset not in first.agreed and offset > max(start, catalog.pruned.get(0, 0)):
        objection = objection or (
            f"the snapshot at offset {offset} cannot be checked against the log; see `logkeel verify`"
        )
    if not last.covers(offset if known is None else known, end):
        objection = objection or (
            f"the log cannot be read from the snapshot at offset {offset} to its end; see `logkeel verify`"
        )
    if objection:
        return replace(state, fault=None, objection=objection, clean_through=0)
    return replace(state, fault=None, objection=None, clean_through=max([known or offset, *last.agreed]))


async def replay_round(timeline: Timeline, catalog: Catalog, state: GuardState, budget: int) -> GuardState:
    """Always what a restore to the end rests on, and then about `budget` bytes of the older log in turn."""
    if fault := await _unresolved_fault(timeline, catalog, state):
        return replace(state, fault=fault)
    offsets = sorted({entry.name.position for entry in catalog.snapshots})
    head = offsets[-2] if len(offsets) > 1 else 0
    recent = await audit_log(timeline, catalog, start=head, try_folding=True)
    older = Audit()
    if head > catalog.pruned.get(0, 0):
        older = await audit_log(timeline, catalog, start=state.cursor, end=head, budget=budget)
    fault = next(iter([*older.faults, *recent.faults]), None)
    return replace(state, fault=fault, cursor=older.resume or 0, tiered=recent.tiered)


async def _unresolved_fault(timeline: Timeline, catalog: Catalog, state: GuardState) -> ReplayFault | None:
    fault = state.fault
    if fault is None or fault.offset < catalog.pruned.get(0, 0):
        return None
    if fault.kind == "unrestorable":  # every check tries the end again, and a later change may have cured it
        return None
    if fault.key is not None:
        return fault if any(entry.key == fault.key for entry in catalog.snapshots) else None
    audit = await audit_log(timeline, catalog, start=fault.offset, end=fault.offset + 1)
    return next(iter(audit.faults), None)
