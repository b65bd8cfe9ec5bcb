"""The plan of `logkeel restore kraft`, as it is printed."""

import shlex
import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from logkeel.cli.output import COMMAND_INDENT, printable, say, say_fitted
from logkeel.cli.restore_plans import Sequel
from logkeel.inspection.listing import listed
from logkeel.inspection.times import format_age, format_time
from logkeel.restore.kraft.plan import Plan

_MOST_LINES = 40


def print_plan(
    plan: Plan, *, quorum: str | None = None, warnings: Sequence[str] = (), whole: bool = False
) -> None:
    """Unless `whole`, the lists that can be very long are cut short."""
    most = None if whole else _MOST_LINES
    source, request = plan.source, plan.request
    age = format_age(time.time() - source.backup_written_at / 1000)
    point = "the end" if request.before_offset is None else f"before offset {request.before_offset}"
    if request.at is not None:
        point = format_time(request.at)
    salvaged = source.cut - source.backup_cut
    facts = {
        "Cluster": f"{source.cluster_id}, kraft timeline {source.timeline}",
        "Backup": f"ends before offset {source.backup_end}; last written "
        f"{format_time(source.backup_written_at)} ({age} ago)",
        "Point": point,
        "Cut": f"before offset {source.cut}; its last record is from {format_time(source.cut_timestamp)}"
        + (f"; {salvaged} offsets are salvaged" if salvaged else ""),
        "Restores": plan.contents,
        "Snapshot": f"{plan.snapshot_name}, sha256 {plan.snapshot_sha256}",
        "Voters": f"{listed([voter.id for voter in plan.voters]) or 'unknown'} "
        f"({'dynamic' if plan.dynamic else 'static'} quorum)",
        "Quorum": quorum,
    }
    say("Plan")
    for name, text in facts.items():
        if text:
            say_fitted(f"  {name:<10}{text}")
    if plan.dynamic:
        print_section(
            "Voters", [f"{v.id}: {', '.join(v.endpoints)}, directory {v.directory_id}" for v in plan.voters]
        )
    print_section("Salvage", plan.salvaged)
    print_section("Undone (these happened after the cut, or are dropped)", plan.undone, most)
    print_section("Edits", plan.edits)
    print_section(
        "Strays (a broker that starts sets them aside, a running one deletes them; --adopt TOPIC keeps them)",
        _stray_lines(plan),
        most,
    )
    print_section("Warnings", [*plan.warnings, *warnings])
    if plan.stop_reasons:
        print_section("Verdict: stop brokers first", plan.stop_reasons)
    elif plan.brokers:
        print_section("Verdict: brokers may stay up", ["The snapshot holds all that any broker has applied."])


def print_steps(plan: Plan, node_id: int, target: Path, sequel: Sequel) -> None:
    steps = [
        "Fence the old controllers: stop them, and make sure that none can start again on its old disk.",
        "Stop every broker. Leave its directories as they are."
        if plan.stop_reasons
        else "Leave the brokers and their directories as they are.",
    ]
    if not plan.brokers:
        steps.pop()
    steps += (
        f"On broker {each.broker}, rename this back:\n"
        f"{COMMAND_INDENT}{shlex.join(['mv', each.path, each.to])}"
        for each in plan.renames
    )
    steps.append(f"On node {node_id}: this command writes the snapshot to {target}.")
    others = [str(voter.id) for voter in plan.voters if voter.id != node_id] if plan.voters else ["N"]
    steps += (
        f"On node {other}, with a copy of the plan file:\n{COMMAND_INDENT}{sequel.on_node(other)}"
        for other in others
    )
    if plan.request.voters:
        key = "controller.quorum.bootstrap.servers" if plan.dynamic else "controller.quorum.voters"
        steps.append(f"On every controller and broker, set {key} to the new voters.")
    steps.append(
        "Start the controllers, but only once every voter has the snapshot. Do not format them. Brokers then "
        "replace their metadata logs, so copy first any that you may want to salvage."
    )
    if plan.stop_reasons:
        steps.append("Start the brokers.")
    if sequel.plan_file:
        steps.append(
            f"Check the cluster, since a healthy quorum proves nothing:\n{COMMAND_INDENT}{sequel.check()}"
        )
    else:
        steps.append("Check leaders and ISRs. With --plan FILE, `--check` would do that and more.")
    say("\nSteps")
    for number, step in enumerate(steps, 1):
        say_fitted(f"  {number}. {step}")


def _stray_lines(plan: Plan) -> list[str]:
    lines = []
    for (topic, reason), group in groupby(plan.strays, key=lambda stray: (stray.topic, stray.reason)):
        strays = list(group)
        brokers = sorted({broker for stray in strays for broker in stray.brokers})
        names = listed([f"{topic}-{stray.partition}" for stray in strays], 6)
        lines.append(f"{names} on broker {listed(brokers)}: {reason}")
    return lines


def print_section(title: str, lines: Sequence[str], most: int | None = None) -> None:
    if lines:
        say_fitted(f"\n{title}")
        for line in lines[:most]:
            say_fitted(f"  - {printable(line)}")
        if most and len(lines) > most:
            say(f"  - and {len(lines) - most} more, which the plan file lists")
