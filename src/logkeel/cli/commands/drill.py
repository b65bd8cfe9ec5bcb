"""`logkeel drill`."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from logkeel.base.times import format_age, parse_duration
from logkeel.cli.commands.coverage_report import print_coverage
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    DropOffsets,
    MaxAge,
    dropped_offsets,
    max_age_of,
    point_of,
)
from logkeel.cli.output import print_json, progress_bar, say, warn
from logkeel.drill.installation import find_installation
from logkeel.drill.report import Report
from logkeel.drill.run_drill import Drill, run_drill
from logkeel.errors import UsageError
from logkeel.restore.kraft.plan import Request

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_LONGEST_TIMEOUT = 7 * 86400
_INDENT = " " * 9


HELP = Help(
    groups={
        "Starting Kafka from the restore": "--kafka-home --class-path --java --heap --timeout",
        "The drill": "--max-age --scratch",
        "Which moment to restore": "--at --before-offset --timeline --drop-offset",
    },
    examples="""
        logkeel drill --store s3://my-bucket/prod --max-age 1h

        # Also prove that Kafka starts from it
        logkeel drill --store s3://my-bucket/prod --kafka-home /opt/kafka
    """,
)


async def command(
    invocation: Invocation,
    kafka_home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The Kafka release to start. Only its jars are used, from libs/ or share/java/kafka/.",
        ),
    ] = None,
    class_path: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Kafka's jars as a Java class path, such as '/opt/kafka/libs/*'. With --kafka-home, it is "
            "appended.",
        ),
    ] = None,
    java: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The Java program, or a script that adds JVM flags. Default: $JAVA_HOME/bin/java, or java "
            "on the PATH.",
        ),
    ] = None,
    heap: Annotated[str, typer.Option(metavar="SIZE", help="Kafka's maximum heap size.")] = "1g",
    timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long Kafka may take to start, and for each answer. At most 7d."
        ),
    ] = "10m",
    scratch: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to make the scratch directory. Default: $TMPDIR."),
    ] = None,
    at: At = None,
    before_offset: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Stop the controller log just before this offset. Default: its end."
        ),
    ] = None,
    timeline: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Which timeline of the controller log to restore. Default: the newest."
        ),
    ] = None,
    drop_offset: DropOffsets = None,
    max_age: MaxAge = None,
    as_json: AsJson = False,
) -> int:
    """Rehearse a restore of every log in a scratch directory, and report how long it took.

    The cluster is not touched. With --kafka-home or --class-path, logkeel also starts a private Kafka from
    the restored files, and checks what it serves.
    """
    point = point_of(timeline, at, before_offset)
    installation = None
    if kafka_home is not None or class_path is not None:
        installation = find_installation(home=kafka_home, class_path=class_path, java=java, heap=heap)
    elif java:
        raise UsageError("--java is for booting Kafka: add --kafka-home or --class-path")
    request = Request(
        timeline=point.timeline,
        at=point.at,
        at_text=at,
        before_offset=point.before_offset,
        drop_offsets=dropped_offsets(drop_offset),
    )
    seconds, settings = _seconds(timeout), invocation.settings()
    drill = Drill(
        request=request,
        installation=installation,
        scratch=scratch,
        timeout=seconds,
        max_age=max_age_of(max_age),
        wanted_topics=settings.wanted_topics(),
    )
    with _cancelled_by_signals() as received:
        try:
            async with invocation.backup(settings) as backup:
                with progress_bar() as bar:
                    report = await run_drill(backup, drill, bar)
        except asyncio.CancelledError:
            if not received:
                raise
            warn(f"The drill was stopped by {received[0].name}, and has cleaned up.")
            return 128 + received[0]
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report)
    return 0 if report.ok else 1


def _seconds(timeout: str) -> float:
    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise UsageError("--timeout must be above zero, and at most 7d")
    return seconds


@contextmanager
def _cancelled_by_signals() -> Iterator[list[signal.Signals]]:
    """Only the first one cancels, so that a second cannot cut the clean-up short."""
    loop, task, received = asyncio.get_running_loop(), asyncio.current_task(), list[signal.Signals]()

    def stop(number: signal.Signals) -> None:
        received.append(number)
        if task and len(received) == 1:
            task.cancel()

    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    for number in heeded:
        loop.add_signal_handler(number, stop, number)
    try:
        yield received
    finally:
        for number in heeded:
            loop.remove_signal_handler(number)


def _print_report(report: Report) -> None:
    say(f"Drill of {report.store}\n")
    for result in report.logs:
        timeline = f", timeline {result.timeline}" if result.timeline else ""
        written = f", last written {result.last_written}" if result.last_written else ""
        say(f"{result.outcome:<9}{result.log}{timeline}{written} ({format_age(result.seconds)})")
        for line in (*result.detail.split("\n"), *result.warnings):
            say(_INDENT + line)
    if kafka := report.kafka:
        served = "" if kafka.boot_seconds is None else f" served after {format_age(kafka.boot_seconds)}"
        say(f"\n{' '.join(filter(None, ['Kafka', kafka.version]))}{served}")
        for check in kafka.checks:
            first, *rest = check.detail.split("\n")
            say(f"{check.outcome:<9}{check.name:<10}{first}")
            for line in filter(None, (*rest, check.fix)):
                say(f"{_INDENT}{'':<10}{line}")
    print_coverage(report.coverage)
    if report.recovery_seconds is None:
        say("\nThe drill FAILED.")
        return
    unbooted = "" if kafka and kafka.boot_seconds is not None else " No Kafka was booted."
    say(f"\nThe drill passed. Time to recover: {format_age(report.recovery_seconds)}.{unbooted}")
