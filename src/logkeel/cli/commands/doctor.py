"""`logkeel doctor`."""

import os
import sys
from collections import Counter
from typing import Annotated

import typer

from logkeel.base.checks import Outcome, failed
from logkeel.base.times import parse_duration
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, BootstrapControllers, BootstrapServers, MetadataLogDir, Topics
from logkeel.cli.output import count_of, print_json, printable, say
from logkeel.doctor.run_checks import Report, run_checks
from logkeel.errors import ConfigError, UsageError

_LABELS = {Outcome.OK: "ok", Outcome.WARNING: "WARNING", Outcome.FAILED: "FAILED", Outcome.SKIPPED: "skipped"}


HELP = Help(
    groups={
        "The setup to check": "--metadata-log-dir --bootstrap-controllers --bootstrap-servers --topic",
        "Time limit": "--timeout",
    },
    examples="""
        logkeel doctor --config /etc/logkeel/logkeel.yaml
    """,
)


async def command(
    invocation: Invocation,
    as_json: AsJson = False,
    timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How long all checks may take, such as 30s or 2m, and at most 1d. A check that has no "
            "answer by then fails.",
        ),
    ] = "60s",
    metadata_log_dir: MetadataLogDir = None,
    bootstrap_servers: BootstrapServers = None,
    bootstrap_controllers: BootstrapControllers = None,
    topic: Topics = None,
) -> int:
    """Check the configuration, permissions, cluster, clock and store, and say how to fix each failure.

    Give it the options or the configuration that you give to `logkeel run`.
    """
    seconds = _seconds(timeout)
    overrides = {
        "kraft.metadata_log_dir": metadata_log_dir,
        "kafka.bootstrap_servers": bootstrap_servers,
        "kafka.bootstrap_controllers": bootstrap_controllers,
    }
    try:
        settings = invocation.settings(overrides)
    except ConfigError as error:
        fix = "Correct it and run doctor again: nothing else was checked."
        report = Report(checks=[failed("config.settings", line, fix) for line in str(error).splitlines()])
    else:
        report = await run_checks(settings.with_topics(topic), invocation.config, timeout=seconds)
    if as_json:
        print_json({"ok": not report.exit_status, "checks": report.checks})
    else:
        _print_report(report)
    if report.cut_short:  # Python would wait at exit for a thread that is stuck in a dead mount
        sys.stdout.flush()
        os._exit(report.exit_status)
    return report.exit_status


def _seconds(timeout: str) -> float:
    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    if not 0 < seconds <= 86400:
        raise UsageError("--timeout must be above 0, and at most a day")
    return seconds


def _print_report(report: Report) -> None:
    width = max(len(check.name) for check in report.checks)
    for check in report.checks:
        say(f"{_LABELS[check.outcome]:<9}{check.name:<{width}}  {printable(check.detail)}")
        for index, line in enumerate((check.fix or "").splitlines()):
            say(f"{'':<9}{'     ' if index else 'fix: '}{line}")
    counts = Counter(check.outcome for check in report.checks)
    verdict = (
        f"{count_of(counts[Outcome.FAILED], 'check')} failed" if report.exit_status else "No check failed"
    )
    say(f"\n{verdict}; {count_of(counts[Outcome.WARNING], 'warning')}.")
