"""`logkeel accept-gaps`."""

from logkeel.archive.writing.gaps import explain
from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import DryRun, OnlyLog, Yes
from logkeel.cli.output import confirmed, count_of, print_row, say, say_fitted
from logkeel.inspection.verify.acceptance import accept_losses, find_losses
from logkeel.inspection.verify.completeness import find_known_log

HELP = Help(
    groups={},
    examples="""
        logkeel accept-gaps --store s3://my-bucket/prod
    """,
)


async def command(
    invocation: Invocation,
    log: OnlyLog = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Accept that the backup lacks some records for good, so that its checks pass again.

    Until you accept such a gap, `verify`, `drill` and `run --once` fail, and its alert fires. Accepting
    deletes nothing and brings nothing back.
    """
    async with invocation.backup() as backup:
        every = await find_losses(backup, [await find_known_log(backup, log)] if log else None)
        if not every:
            say(f"{log or backup.store.url} has no gap to accept.")
            return
        for losses in every:
            say(losses.log)
            for timeline, gap in losses.gaps:
                where = f"timeline {timeline.info.number}, recorded {format_time(gap.recorded_at)}"
                print_row("gap", f"{explain(gap, controller=timeline.controller)} ({where})")
            for what in losses.vanished:
                print_row("vanished", what)
        say_fitted(
            "\nAccepting brings nothing back and deletes nothing. Restores still warn of each gap. If "
            "objects have vanished, first run a daemon: it puts back what the cluster still has."
        )
        if confirmed(yes=yes, dry_run=dry_run):
            await accept_losses(backup, every)
            count = sum(len(losses.gaps) + len(losses.vanished) for losses in every)
            say(f"Accepted {count_of(count, 'gap')}. Running daemons notice in their next pass.")
