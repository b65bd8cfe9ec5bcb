"""`logkeel retire`."""

from typing import Annotated

import typer

from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import DryRun, Yes
from logkeel.cli.output import confirmed, count_of, print_table, say, say_fitted
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.retirement import retired, to_retire
from logkeel.inspection.coverage.stored import stored_names
from logkeel.inspection.coverage.survey import survey_backup

HELP = Help(
    groups={},
    examples="""
        logkeel retire 'orders-test-*' --store s3://my-bucket/prod
    """,
)


async def command(
    invocation: Invocation,
    topics: Annotated[list[str], typer.Argument(metavar="TOPIC...", help="Topic names, or globs in quotes.")],
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Stop reporting topics as missing when you have deleted or hidden them on purpose.

    Their backups are kept. A topic that comes back is backed up again.
    """
    settings = invocation.settings()
    async with invocation.backup(settings) as backup:
        coverage = await survey_backup(backup, settings.wanted_topics(), now=backup.runtime.wall_ms())
        chosen = to_retire(topics, coverage, await stored_names(backup))
        folder = CoverageFolder(backup)
        news = retired([each.topic for each in chosen], await folder.read(), backup.runtime.wall_ms())
        print_table(["Retire", "State of"], [(each.topic, each.system or "-") for each in chosen])
        say_fitted(
            "\nNothing is deleted. A topic that a daemon sees, now or later, is backed up and watched again; "
            "to stop that, name it in topics.exclude."
        )
        if confirmed(yes=yes, dry_run=dry_run):
            await folder.read()  # the answer may have taken long
            await folder.write(news, allow_delete=settings.store.allow_delete)
            say(f"Retired {count_of(len(chosen), 'topic')}. Running daemons notice within five minutes.")
