"""`logkeel trust-unencrypted`."""

from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import DryRun, Yes
from logkeel.cli.output import confirmed, count_of, format_size, print_table, progress_bar, say, say_fitted
from logkeel.inspection.unencrypted import TrustPlan, plan_trust

HELP = Help(
    groups={},
    examples=r"""
        logkeel trust-unencrypted --store s3://my-bucket/prod \
          --key-file /etc/logkeel/key
    """,
)


async def command(invocation: Invocation, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Accept the unencrypted objects in a backup to which you have just added a key.

    With a key, logkeel refuses unencrypted objects, since anyone who can write to the store could have forged
    them. This command signs those that are there now. They stay unencrypted.
    """
    async with invocation.backup() as backup:
        with progress_bar() as bar:
            plan = await plan_trust(backup, bar)
        if not plan.digests:
            say(f"{backup.store.url} holds no unencrypted object that is not trusted already.")
            return
        _print_plan(plan)
        if confirmed(yes=yes, dry_run=dry_run):
            await backup.encryption.record(plan.digests)
            trusted = count_of(len(plan.digests), "unencrypted object")
            say(f"\nKey {backup.keyring.ids[0]} now trusts {trusted}.")


def _print_plan(plan: TrustPlan) -> None:
    rows: list[list[object]] = [
        [t.log, t.timeline, t.objects, format_size(t.stored_bytes), format_time(t.last_written_at)]
        for t in plan.timelines
    ]
    if journals := plan.journals:
        size, last = sum(each.size for each in journals), max(each.modified for each in journals)
        rows.append(
            ["journals of topics", "", len(journals), format_size(size), format_time(int(last * 1000))]
        )
    print_table(["log", "timeline", "unencrypted objects", "size", "last written"], rows)
    say_fitted(
        "\nReaders with the key will take these objects for your own. They stay unencrypted. "
        "Daemons without the key will stop writing."
    )
    if plan.already_encrypted:
        say_fitted(
            "\nwarning: the backup is encrypted already, and anyone who can write to the store could have "
            "added these. Go on only if you know where they came from."
        )
