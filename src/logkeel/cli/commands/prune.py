"""`logkeel prune`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from logkeel.archive.backup import Backup
from logkeel.archive.maintenance.journal_passes import JournalMaintenance
from logkeel.archive.maintenance.retention import (
    Method,
    carry_out,
    plan_prune,
    plan_removal,
    record_and_delete,
)
from logkeel.archive.objects.ranges import position
from logkeel.archive.reading.recency import written_last
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import PrunePlan, is_removed
from logkeel.archive.writing.writer import Writer
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.times import format_time, iso_time
from logkeel.cli.commands.status import print_restorable
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, DryRun, OnlyLog, Yes
from logkeel.cli.output import confirmed, count_of, format_size, print_row, progress_bar, reporting, say
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.errors import Refused, UsageError
from logkeel.inspection.status import timeline_status
from logkeel.inspection.verify.kraft_faults import GuardState
from logkeel.replay.points import choose_timeline, find_log
from logkeel.retention.methods import Exempt, method_for
from logkeel.retention.replay_guard import guard_prune


@dataclass(frozen=True, slots=True, kw_only=True)
class _TimelinePrune:
    timeline: Timeline
    plan: PrunePlan
    method: Method | None = None
    exempt: str | None = None
    """Why the log is never pruned."""
    untouched: tuple[int, ...] = ()
    """The log's other timelines."""
    done: PrunePlan | None = None


HELP = Help(
    groups={
        "What to delete": "--keep --remove-timeline --accept-fault",
    },
    examples="""
        logkeel prune --store s3://my-bucket/prod --keep 30d --dry-run
    """,
)


async def command(
    invocation: Invocation,
    log: OnlyLog = None,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How far back you must still be able to restore, with a unit, such as 30d. Overrides "
            "retention.keep.",
        ),
    ] = None,
    accept_fault: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="OFFSET",
            help="Prune the KRaft log although `logkeel verify` finds faults in it up to this offset. "
            "logkeel then trusts the next snapshot, and deletes the log that could correct it.",
        ),
    ] = None,
    remove_timeline: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Delete this earlier timeline of LOG entirely, and prune nothing else. `logkeel status` "
            "lists the timelines.",
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> int:
    """Delete the part of the backup that is older than the retention window, or an earlier timeline."""
    settings = invocation.settings({"retention.keep": keep})
    if remove_timeline is not None and (log is None or keep is not None or accept_fault is not None):
        raise UsageError("--remove-timeline takes a log and nothing else: `prune kraft --remove-timeline 1`")
    window = settings.retention.keep
    if window is None and remove_timeline is None:
        raise UsageError("no window is set, so nothing may go; pass --keep 30d, or set retention.keep")
    if not settings.store.allow_delete:
        raise Refused("store.allow_delete is false, so nothing is pruned")
    with reporting(as_json) as report:
        async with invocation.backup(settings) as backup:
            if log is not None and remove_timeline is not None:
                jobs = [await _remove(backup, settings, log, remove_timeline, yes=yes, dry_run=dry_run)]
            else:
                logs = [await find_log(backup, log)] if log else await backup.logs()
                with progress_bar() as bar:
                    found = [
                        await _plan(backup, name, settings, window or 0, accept_fault, bar) for name in logs
                    ]
                jobs = [job for job in found if job]
                if not any(job.plan.to_delete for job in jobs):
                    say("Nothing is pruned." if logs else f"{backup.store.url} holds no backup.")
                elif confirmed(yes=yes, dry_run=dry_run):
                    say()
                    jobs = [await _carry_out(job) for job in jobs]
                    await _purge(backup, settings, [job.timeline for job in jobs if job.done])
        report({"store": backup.store.url, "timelines": [_as_json(job) for job in jobs]})
    return 1 if any(plan and plan.refused for job in jobs for plan in (job.plan, job.done)) else 0


async def _purge(backup: Backup, settings: Settings, timelines: Sequence[Timeline]) -> None:
    if topics := [timeline for timeline in timelines if not timeline.controller]:
        await JournalMaintenance(backup, settings.policy(settings.topics or TopicsSettings())).purge(topics)


async def _carry_out(job: _TimelinePrune) -> _TimelinePrune:
    if job.method is None or not job.plan.to_delete:
        return job
    done = await carry_out(Writer(job.timeline), job.method, job.plan)
    say(f"{job.timeline}: deleted {_amount(done)}" + (f"; {done.held}" if done.held else ""))
    return replace(job, done=done)


async def _plan(
    backup: Backup, log: str, settings: Settings, keep: float, accepted: int | None, bar: ProgressBar
) -> _TimelinePrune | None:
    async def guard(timeline: Timeline, catalog: Catalog, offset: int) -> str | None:
        verdict = await guard_prune(
            timeline, catalog, offset, GuardState(), every_snapshot=True, accepted=accepted, bar=bar
        )
        return verdict.objection

    timelines = (await backup.timelines(log)).readable
    if not timelines:
        return None
    timeline = await written_last(timelines)
    method = await method_for(timeline, guard, exclude=settings.retention.exclude)
    if isinstance(method, Exempt):
        say(f"{timeline}: not pruned: {method.reason}")
        return _TimelinePrune(timeline=timeline, plan=PrunePlan(floor={}), exempt=method.reason)
    plan = await plan_prune(timeline, method, keep=keep)
    say(f"{timeline}:")
    if plan.horizon is not None:
        print_row("keep", f"every moment since {format_time(plan.horizon)}")
    if plan.advances:
        unit = "offset" if len(plan.floor) == 1 else "position"
        print_row("give up", f"everything before {unit} {position(plan.floor)}")
    if plan.fold_time is not None:
        print_row("write", "a snapshot with the last value of every key up to there")
    print_row("delete", _amount(plan))
    if plan.held:
        print_row("REFUSED" if plan.refused else "held back", plan.held)
    if others := [
        other.info.number
        for other in timelines
        if other is not timeline and not is_removed(await other.scan())
    ]:
        print_row("untouched", f"timeline {', '.join(map(str, others))}; see --remove-timeline")
    return _TimelinePrune(timeline=timeline, method=method, plan=plan, untouched=tuple(others))


async def _remove(
    backup: Backup, settings: Settings, log: str, number: int, *, yes: bool, dry_run: bool
) -> _TimelinePrune:
    timelines = (await backup.timelines(await find_log(backup, log))).readable
    # One whose removal was cut short can no longer be chosen for reading, and must still be found here.
    named = [timeline for timeline in timelines if timeline.info.number == number]
    timeline = named[0] if named else await choose_timeline(backup, log, number)
    current = await written_last(timelines)
    if current.info.number == number:
        raise Refused(f"{timeline} is the one that was written last, so it is not removed")
    plan = await plan_removal(timeline)
    job = _TimelinePrune(timeline=timeline, plan=plan)
    if not plan.to_delete:
        say(f"{timeline} holds nothing.")
        return job
    for verb, shown in (("Remove", timeline), ("Keep", current)):
        say(f"{verb} {shown}, opened {format_time(shown.info.opened_at)} ({shown.info.reason})")
        print_restorable(await timeline_status(shown, await shown.scan()))
    say(f"\nThis deletes {_amount(plan)}.")
    say("The newest timeline can be the accident itself: check that the one you keep is the one you need.")
    if not confirmed(yes=yes, dry_run=dry_run):
        return job
    await record_and_delete(Writer(timeline), plan)
    await _purge(backup, settings, [timeline])
    # While the plan was shown, a daemon may have moved its parts from a journal into a segment.
    await record_and_delete(Writer(timeline), await plan_removal(timeline))
    say(f"{timeline} is removed. Its timeline.json stays, so that its number is not used again.")
    return replace(job, done=plan)


def _as_json(job: _TimelinePrune) -> dict[str, object]:
    plan = job.plan
    return {
        "log": job.timeline.info.log,
        "timeline": job.timeline.info.number,
        "exempt": job.exempt,
        "keep_since": iso_time(plan.horizon),
        "writes_snapshot": plan.fold_time is not None,
        "plan": _deletions_as_json(plan),
        "done": job.done and _deletions_as_json(job.done),
        "untouched_timelines": job.untouched,
    }


def _deletions_as_json(plan: PrunePlan) -> dict[str, object]:
    return {
        "before_offsets": dict(plan.floor) if plan.advances else None,
        "objects": _counts(plan),
        "bytes": _size(plan),
        "held": plan.held,
        "refused": plan.refused,
    }


def _amount(plan: PrunePlan) -> str:
    if not plan.to_delete:
        return "nothing"
    objects = ", ".join(count_of(count, kind) for kind, count in _counts(plan).items())
    return f"{objects} ({format_size(_size(plan))})"


def _counts(plan: PrunePlan) -> dict[str, int]:
    return Counter(sorted(str(entry.name.kind) for entry in plan.to_delete))


def _size(plan: PrunePlan) -> int:
    return sum(entry.stored_size for entry in plan.to_delete)
