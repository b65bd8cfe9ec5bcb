"""Printing. Text from a backup or a cluster is shown as text: never as markup or terminal commands."""

import dataclasses
import json
import re
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from logkeel.base.progress_bar import NoProgressBar, ProgressBar
from logkeel.base.quoting import printable as printable
from logkeel.errors import LogkeelError, Refused, UsageError

if TYPE_CHECKING:
    from rich.progress import Progress

COMMAND_INDENT = " " * 7
"""What a command to be copied starts with. Such a line is never wrapped."""
_LEAD = re.compile(r" *(?:- |\d+\. |\w+ {2,}|\w+: +)?")
_WORD = re.compile(r"""(?:`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|--[a-z-]+ [A-Z\d]\S*|\d\d \d\d:|\S)+ *""")
_NARROWEST = 40


def say(text: str = "") -> None:
    """One line, with any blank lines around it. A line break within it is escaped: it is part of a name."""
    print(_one_line(text))


def _one_line(text: str) -> str:
    line = text.strip("\n")
    return text.replace(line, printable(line), 1)


def print_row(label: str, text: str) -> None:
    say(f"  {label:<12}{text}")


def say_fitted(text: str, *, margin: str = "") -> None:
    """Several lines, so names in them must be `printable`. A terminal gets each wrapped under its lead."""
    width = max(_NARROWEST, shutil.get_terminal_size().columns - len(margin)) if sys.stdout.isatty() else None
    for line in printable(text, keep="\n").split("\n"):
        for piece in wrapped(line, width) if width else [line]:
            print((margin + piece).rstrip())


def wrapped(line: str, width: int) -> list[str]:
    """Words, quoted text, times, options with their values, and commands stay whole, however long."""
    if len(line) <= width or line.startswith(COMMAND_INDENT):
        return [line]
    lead = found[0] if (found := _LEAD.match(line)) else ""
    pieces = [lead]
    for word in _WORD.findall(line, len(lead)):
        if len(pieces[-1]) > len(lead) and len(pieces[-1] + word.rstrip()) > width:
            pieces.append(" " * len(lead))
        pieces[-1] += word
    return [piece.rstrip() for piece in pieces]


def warn(text: str) -> None:
    """As `say`, on standard error."""
    sys.stdout.flush()
    print(_one_line(text), file=sys.stderr)


def print_error(error: LogkeelError) -> None:
    for line in f"error: {error}".split("\n"):
        warn(line)


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2, default=dataclasses.asdict)
    print()


@contextmanager
def reporting(as_json: bool) -> Iterator[Callable[[object], None]]:
    """Yields what prints a command's JSON. With it, the text and the questions go to standard error."""
    stdout = sys.stdout

    def report(document: object) -> None:
        if as_json:
            with redirect_stdout(stdout):
                print_json(document)
            stdout.flush()

    with redirect_stdout(sys.stderr if as_json else stdout):
        yield report


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: str = "") -> None:
    print(*table_lines(headings, rows, indent=indent), sep="\n")


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: str = "") -> list[str]:
    """Cells are never cut or wrapped, so that ids and keys can be copied and searched for."""
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings))]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def confirmed(*, yes: bool, dry_run: bool) -> bool:
    """Whether to carry out the plan that was just printed. Raises if the answer is no, or there is none."""
    if dry_run:
        say("\nThis was a dry run: nothing was changed.")
        return False
    if yes:
        return True
    answer = answered("\nCarry out this plan? [y/N] ")
    if answer is None:
        raise UsageError("nobody is there to confirm the plan; pass --yes, or --dry-run")
    if answer not in ("y", "yes"):
        raise Refused("the plan was not confirmed; nothing was changed")
    return True


def answered(question: str) -> str | None:
    """In lower case. None if nobody is there."""
    try:
        with _interruptible():
            return input(question).strip().lower()
    except KeyboardInterrupt:
        say()
        return "no"
    except (EOFError, RuntimeError):
        return None


@contextmanager
def _interruptible() -> Iterator[None]:
    """The event loop's handler of Ctrl-C only cancels a task, which a blocking read does not notice."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Bar:
    def __init__(self, progress: "Progress") -> None:
        self._progress = progress
        self._task = progress.add_task("", visible=False)

    def begin(self, what: str, total: int) -> None:
        self._progress.reset(self._task, description=printable(what), total=total, visible=True)

    def advance(self, amount: int) -> None:
        self._progress.advance(self._task, amount)


@contextmanager
def progress_bar() -> Iterator[ProgressBar]:
    """On standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield NoProgressBar()
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as display:
        yield _Bar(display)
