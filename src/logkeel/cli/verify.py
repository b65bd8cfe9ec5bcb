"""`logkeel verify`."""

from typing import Annotated

import typer

from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, TimelineNumber
from logkeel.cli.output import count_of, format_size, print_json, print_row, progress_bar, say
from logkeel.cli.status import print_restorable
from logkeel.errors import BackupDamaged
from logkeel.inspection.points import find_log
from logkeel.inspection.verify import Verdict, verify_timeline


async def command(
    invocation: Invocation,
    log: Annotated[str | None, typer.Argument(help="Only this log.")] = None,
    timeline: TimelineNumber = None,
    no_replay: Annotated[
        bool, typer.Option("--no-replay", help="Check the stored bytes only, and decode no record.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Read every object back and replay the KRaft log. Name what is wrong, and what can still be restored."""
    verdicts: list[Verdict] = []
    ruined: list[str] = []
    async with invocation.backup() as backup:
        with progress_bar() as meter:
            for name in [await find_log(backup, log)] if log else await backup.logs():
                found = await backup.timelines(name)
                ruined += found.ruined
                chosen = [each for each in found.readable if timeline in (None, each.info.number)]
                verdicts += [
                    await verify_timeline(
                        each, meter, replay=not no_replay, newest=each is found.readable[-1]
                    )
                    for each in chosen
                ]
    if not verdicts and not ruined:
        raise BackupDamaged(f"{backup.store.url} holds no backup{' with that timeline' if timeline else ''}")
    problems = len(ruined) + sum(len(verdict.findings) for verdict in verdicts)
    if as_json:
        print_json(
            {
                "store": backup.store.url,
                "ok": not problems,
                "timelines": verdicts,
                "unreadable_timelines": ruined,
            }
        )
    else:
        for verdict in verdicts:
            _print_verdict(verdict)
        for folder in ruined:
            say(f"{folder} is unreadable: neither its timeline.json nor any of its objects is sound")
        say(f"Found {count_of(problems, 'problem')}." if problems else "The backup is sound.")
    return 1 if problems else 0


def _print_verdict(verdict: Verdict) -> None:
    read = f"{count_of(verdict.objects_read, 'object')}, {format_size(verdict.bytes_read)}"
    say(f"{verdict.log}, timeline {verdict.timeline}: read {read}")
    if verdict.snapshots_compared is not None:
        print_row(
            "replayed", f"{count_of(verdict.snapshots_compared, 'snapshot')} found equal to the log before"
        )
    for finding in verdict.findings:
        print_row("PROBLEM", finding.message)
    print_restorable(verdict.status)
