"""`logkeel undo`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from logkeel.base.times import format_time, iso_time, parse_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AllowLockout,
    AllowRecordLoss,
    AsJson,
    BootstrapServers,
    DryRun,
    OnlyTopics,
    StateLog,
    TimelineNumber,
    Yes,
    offset_ranges,
)
from logkeel.cli.output import answered, confirmed, count_of, progress_bar, reporting, say, say_fitted
from logkeel.cli.restore.metadata_report import conclude, print_plan
from logkeel.cli.restore.report import print_list, reporting_refusal
from logkeel.cli.restore.topic import cluster_of
from logkeel.errors import UsageError
from logkeel.replay.points import choose_timeline
from logkeel.replay.state_log import state_log
from logkeel.restore.entries import sentence
from logkeel.restore.metadata.codes import WORDING, Left
from logkeel.restore.metadata.deleted_topics import Recovery
from logkeel.restore.metadata.plan import Consent, Plan
from logkeel.restore.metadata.selector import UNDOABLE, selector_of
from logkeel.restore.metadata.undo import Undo, UndoPlan
from logkeel.restore.metadata.undo_plan import Recreated, UndoRequest, deletions
from logkeel.restore.metadata.window import Choice

HELP = Help(
    groups={
        "Which changes": "--since --until --offset --topic --kind --timeline --log",
        "The cluster": "--bootstrap-servers",
        "Risky changes, which --yes does not allow": "--force --recreated --delete-topics "
        "--allow-record-loss --allow-lockout",
    },
    examples=r"""
        logkeel undo --store s3://my-bucket/prod --bootstrap-servers b1:9092 \
          --since 10m

        # Preview the undoing of the ACL changes among these offsets
        logkeel undo --store s3://my-bucket/prod --bootstrap-servers b1:9092 \
          --offset 120-135 --kind acl --dry-run
    """,
)


async def command(
    invocation: Invocation,
    bootstrap_servers: BootstrapServers = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Undo the changes at or after this time: 10m for ten minutes ago, or '2026-03-01 14:03', "
            "which is local time unless you add a zone.",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Undo only the changes at or before this time. Default: now."),
    ] = None,
    offset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N|A-B",
            help="In place of times: the change at this offset, or those in this range, as `logkeel "
            "history` prints them. Repeatable.",
        ),
    ] = None,
    topic: OnlyTopics = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help=f"Only this kind of change: {', '.join(UNDOABLE)}. For the long ones, user and token will "
            "do. Repeatable.",
        ),
    ] = None,
    timeline: TimelineNumber = None,
    log: StateLog = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Also set back what has been changed again since. Without it, such a conflict is shown and "
            "skipped.",
        ),
    ] = False,
    recreated: Annotated[
        Recreated | None,
        typer.Option(
            case_sensitive=False,
            metavar="CHOICE",
            help="If a deleted topic has been created again: keep leaves it its new records, and gives it "
            "the old configs and partition count; replace deletes it with its records, and restores "
            "the old topic. Default: ask.",
        ),
    ] = None,
    delete_topics: Annotated[
        bool,
        typer.Option(
            "--delete-topics", help="Undo the creation of topics too, which deletes them with their records."
        ),
    ] = False,
    allow_record_loss: AllowRecordLoss = False,
    allow_lockout: AllowLockout = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Reverse changes to topics, configs, ACLs, quotas, users and features, while the cluster runs.

    `logkeel history` finds the time or the offsets. The exit status is 1 if anything is not undone.
    """
    choice = Choice(
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
        offsets=offset_ranges(offset or (), "--offset"),
        selector=selector_of(topic or (), kind or (), UNDOABLE),
    )
    _check(choice)
    consent = Consent(record_loss=allow_record_loss, lockout=allow_lockout)
    request = UndoRequest(force=force, delete_topics=delete_topics, consent=consent)
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING), progress_bar() as bar:
                source = await choose_timeline(backup, log or await state_log(backup), timeline)
                undo = await Undo.read(cluster, backup, source, choice, bar)
                if recreated:
                    request = replace(request, recreated={x.name: recreated for x in deletions(undo.window)})
                planned = await undo.plan(request, bar)
            if not (yes or dry_run) and (answers := dict(_ask_about_namesakes(planned.plan))):
                with progress_bar() as bar:
                    planned = await undo.plan(replace(request, recreated=answers), bar)
            cluster_id = source.info.identity.cluster_id
            say(f"Plan: undo {_describe(choice)} in cluster {cluster_id or '(no id)'}, by {source}")
            _print(planned)
            outcome = None
            if not planned.is_empty and confirmed(yes=yes, dry_run=dry_run):
                with progress_bar() as bar:
                    outcome = await undo.carry_out(planned, bar, stale=not yes)
            facts = {
                "cluster_id": cluster_id,
                "log": source.info.log,
                "timeline": source.info.number,
                "since": iso_time(choice.since),
                "until": iso_time(choice.until),
                "topics": [_document(each) for each in planned.recoveries.values()],
            }
            return conclude(report, facts, planned.plan, outcome)


def _check(choice: Choice) -> None:
    if choice.offsets and (choice.since, choice.until) != (None, None):
        raise UsageError("choose the changes by --since and --until, or by --offset, not both")
    if not choice.offsets and choice.since is None:
        raise UsageError("say what to undo, with --since TIME or --offset N; `logkeel history` lists both")
    if choice.since is not None and choice.since > min(choice.until or choice.since, parse_time("now")):
        what = "still to come" if choice.until is None else "after --until, or still to come"
        raise UsageError(f"--since is {format_time(choice.since)}, which is {what}; check its time zone")


def _ask_about_namesakes(plan: Plan) -> Iterator[tuple[str, Recreated]]:
    for each in plan.left:
        if each.code == Left.TOPIC_RECREATED:
            say_fitted(sentence(each, WORDING))
            answer = answered("Type keep or replace, or nothing to leave it as it is: ")
            if answer in tuple(Recreated):
                yield str(each.facts["topic"]), Recreated(answer)


def _describe(choice: Choice) -> str:
    if choice.since is None:
        spans = (f"{x.start}-{x.stop - 1}" if x.stop - x.start > 1 else str(x.start) for x in choice.offsets)
        return f"the changes at offset {', '.join(spans)}"
    end = "" if choice.until is None else f" until {format_time(choice.until)}"
    return f"the changes since {format_time(choice.since)}{end}"


def _print(planned: UndoPlan) -> None:
    further: list[str] = []
    before: list[str] = []
    after: list[str] = []
    for name, recovery in planned.recoveries.items():
        if plan := recovery.plan:
            records = ("" if plan.origin.survey.exact else "up to ") + count_of(
                plan.origin.survey.records, "record"
            )
            further.append(f"restore {records} to topic {name}, from {plan.origin.description}")
            before += (f"Topic {name}: {step}" for step in plan.profile.before)
            after += (f"Topic {name}: {step}" for step in plan.profile.after)
        if recovery.readers:
            further.append(f"commit the offsets on topic {name} of {', '.join(recovery.readers.groups)}")
    print_plan(planned.plan, "Not undone", further)
    print_list("Before you go on", before)
    print_list("Afterwards", after)


def _document(recovery: Recovery) -> dict[str, object]:
    return {
        "topic": recovery.deletion.name,
        "timeline": recovery.records.timeline,
        "records": recovery.plan.origin.survey.records if recovery.plan else 0,
        "groups": list(recovery.readers.groups) if recovery.readers else [],
    }
