"""The plan of `logkeel restore kraft`, as text and as JSON."""

import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from pydantic import TypeAdapter

from logkeel.base.listing import listed
from logkeel.base.times import format_age, format_time
from logkeel.cli.output import COMMAND_INDENT, printable, say, say_fitted
from logkeel.cli.restore.plan_options import NextCommands
from logkeel.restore.entries import Entry, Wording, documents, sentence
from logkeel.restore.kraft.admission import Admission
from logkeel.restore.kraft.codes import WORDING
from logkeel.restore.kraft.finish.strays_check import rename_command
from logkeel.restore.kraft.plan import Plan, StrayReason

_MOST_LINES = 40
_STRAY_REASONS = {
    StrayReason.NO_TOPIC_ID: "its topic id is not known",
    StrayReason.OTHER_TOPIC_ID: "the topic has another id",
    StrayReason.UNKNOWN_TOPIC: "the topic is unknown",
    StrayReason.UNKNOWN_PARTITION: "the topic has fewer partitions",
    StrayReason.NOT_A_REPLICA: "the broker is not among its replicas",
}


def print_plan(
    plan: Plan, *, quorum: str | None = None, whole: bool = False, wording: Wording = WORDING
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
        "Restores": plan.summary,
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

    def worded(entries: Sequence[Entry]) -> list[str]:
        return [sentence(each, wording) for each in entries]

    print_section("Evidence", worded(plan.evidence))
    print_section(
        "Learned from the brokers (these happened after the backup's end)", worded(plan.learned), most
    )
    print_section("Undone (these happened after the cut, or are dropped)", worded(plan.undone), most)
    print_section("Edits", worded(plan.edits))
    print_section(
        "Strays (a broker that starts sets them aside, a running one deletes them; --adopt TOPIC keeps them)",
        _stray_lines(plan),
        most,
    )
    print_section("Warnings", worded(plan.warnings))
    reasons = worded([*plan.stop_reasons, *plan.restarts])
    named = {
        node
        for each in plan.stop_reasons
        if isinstance(nodes := each.facts.get("brokers"), tuple)
        for node in nodes
    }
    if not plan.stops_all and (unknown := [node for node in plan.must_be_down if node not in named]):
        reasons.append(f"What broker {listed(unknown)} has applied is not known, so it must not be running.")
    if plan.stops_all or (plan.must_be_down and not plan.staying and not plan.restarts):
        print_section("Verdict: stop brokers first", reasons)
    elif plan.must_be_down:
        print_section("Verdict: some brokers must be down", reasons)
    elif plan.brokers:
        print_section(
            "Verdict: brokers may stay up",
            ["The snapshot holds every partition that any broker has.", *reasons],
        )


def plan_document(
    admission: Admission, steps: Sequence[str], wording: Wording = WORDING
) -> dict[str, object]:
    plan = admission.plan
    document = TypeAdapter(Plan).dump_python(plan, mode="json", exclude={"reached", "old_strays"})
    lists = ("evidence", "learned", "undone", "edits", "warnings", "stop_reasons", "restarts")
    return {
        "plan": document | {name: documents(getattr(plan, name), wording) for name in lists},
        "refusals": documents(admission.refusals, wording),
        "questions": documents(admission.questions, wording),
        "steps": [step.replace(COMMAND_INDENT, "") for step in steps],
    }


def steps_of(plan: Plan, node_id: int, target: Path, next_commands: NextCommands) -> list[str]:
    steps = ["Fence the old controllers: stop them, and make sure that none can start again on its old disk."]
    down = "every broker" if plan.stops_all else f"broker {listed(plan.must_be_down)}"
    if plan.must_be_down:
        steps.append(f"Make sure that {down} is stopped. Delete and format nothing.")
    if plan.staying:
        steps.append(f"Leave broker {listed(plan.staying)} running.")
    for broker, renames in groupby(plan.renames, key=lambda each: each.broker):
        commands = "".join(f"\n{COMMAND_INDENT}{rename_command(each)}" for each in renames)
        steps.append(f"On broker {broker}, while it is stopped, rename its partitions back:{commands}")
    steps.append(f"On node {node_id}: this command writes the snapshot to {target}.")
    others = [str(voter.id) for voter in plan.voters if voter.id != node_id] if plan.voters else ["N"]
    steps += (
        f"On node {other}, with a copy of the plan file:\n{COMMAND_INDENT}{next_commands.on_node(other)}"
        for other in others
    )
    if plan.request.voters:
        key = "controller.quorum.bootstrap.servers" if plan.dynamic else "controller.quorum.voters"
        steps.append(f"On every controller and broker, set {key} to the new voters.")
    steps.append(
        "Start the controllers, but only once every voter has the snapshot. Do not format them. Brokers then "
        "replace their metadata logs, so copy first any that you may want to salvage."
    )
    steps += (sentence(each, {each.code: "Restart broker {brokers}."}) for each in plan.restarts)
    if plan.must_be_down:
        steps.append(f"Start {down}. Format one first only if its disk is new.")
    task = f"Give the {plan.held} held partition(s) their leaders, and check" if plan.held else "Check"
    steps.append(
        f"{task} the cluster. A healthy quorum proves "
        f"nothing:\n{COMMAND_INDENT}{next_commands.after_start('--finish')}"
    )
    return steps


def print_steps(steps: Sequence[str], questions: Sequence[Entry] = ()) -> None:
    say("\nSteps")
    for number, step in enumerate(steps, 1):
        say_fitted(f"  {number}. {step}")
    print_section("Before anything is written", [sentence(each, WORDING) for each in questions])


def _stray_lines(plan: Plan) -> list[str]:
    lines = []
    for (topic, reason), group in groupby(plan.strays, key=lambda stray: (stray.topic, stray.reason)):
        strays = list(group)
        brokers = sorted({broker for stray in strays for broker in stray.brokers})
        names = listed([f"{topic}-{stray.partition}" for stray in strays], 6)
        lines.append(f"{names} on broker {listed(brokers)}: {_STRAY_REASONS[reason]}")
    return lines


def print_section(title: str, lines: Sequence[str], most: int | None = None) -> None:
    if lines:
        say_fitted(f"\n{title}")
        for line in lines[:most]:
            say_fitted(f"  - {printable(line)}")
        if most and len(lines) > most:
            say(f"  - and {len(lines) - most} more, which the plan file lists")
