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
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    BeforeOffset,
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


async def command(
    invocation: Invocation,
    kafka_home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Boot this Kafka release from the restore.")
    ] = None,
    class_path: Annotated[
        str | None, typer.Option(metavar="PATH", help="Boot the Kafka on this Java class path.")
    ] = None,
    java: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the one in $JAVA_HOME, or on the PATH.")
    ] = None,
    heap: Annotated[str, typer.Option(metavar="SIZE", help="Kafka's largest heap.")] = "1g",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long Kafka may take to boot, and to answer.")
    ] = "10m",
    scratch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Restore in a new folder under this. Default: $TMPDIR.")
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of the controller log. Default: the newest.")
    ] = None,
    drop_offset: DropOffsets = None,
    max_age: MaxAge = None,
    as_json: AsJson = False,
) -> int:
    """Restore every log into a scratch directory, and report how long it took. The cluster is not touched."""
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
