"""What `restore kraft` and `restore cluster` share: one plan file, followed on several hosts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from logkeel.cli.invocation import Invocation
from logkeel.errors import UsageError
from logkeel.restore.kraft.admission import Statements

RequirePlan = Annotated[
    bool, typer.Option("--require-plan", help="Make no new plan: refuse unless the plan file exists.")
]
NewPlan = Annotated[
    bool,
    typer.Option("--new-plan", help="Abandon a plan that was made before, on any host, and make another."),
]
ControllersFenced = Annotated[
    bool,
    typer.Option(
        "--controllers-fenced", help="State that the old controllers are stopped, and cannot start."
    ),
]
Voters = Annotated[
    list[str] | None,
    typer.Option(metavar="ID@HOST:PORT", help="A voter of the new quorum. Repeat it to name them all."),
]
ResetOffsets = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="This connector or Streams application, whose data does not return, starts over. A name or a "
        "glob. Repeatable.",
    ),
]
KeepOffsets = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="This one goes on from its offsets without that data. Repeatable."),
]


def numbers_of(flag: str, form: str, texts: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        if not (name and is_number(number) and int(number)):
            raise UsageError(f"{flag} {text!r} is not {form}, with N from 1 up")
        if found.setdefault(name, int(number)) != int(number):
            raise UsageError(f"{flag} names {name} twice")
    return found


def is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10


def voters_of(given: Iterable[str] | None) -> tuple[str, ...]:
    return tuple(sorted({each.strip() for text in given or () for each in text.split(",")}))


def existing_plan(path: Path | None, *, required: bool) -> Path | None:
    """The file to follow. None if a plan is to be made."""
    if path and os.path.lexists(path):
        return path
    if not required:
        return None
    if path is None:
        raise UsageError("--require-plan needs the plan that the first host made: add --plan FILE")
    raise UsageError(
        f"the plan {path} does not exist, and --require-plan makes no new one; "
        "copy it from the host that made it"
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class NextCommands:
    """The commands that the steps print, which reach the backup and the cluster as this one did."""

    invocation: Invocation
    command: str
    plan_file: Path | None
    bootstrap_controllers: str | None
    bootstrap_servers: str | None
    stated: Statements

    def on_node(self, node: str) -> str:
        addresses = _given(
            ("--bootstrap-controllers", self.bootstrap_controllers),
            ("--bootstrap-servers", self.bootstrap_servers),
        )
        stated = {
            "--controllers-fenced": self.stated.controllers_fenced,
            "--brokers-stopped": self.stated.brokers_stopped,
        }
        addresses += (flag for flag, given in stated.items() if given)
        return self._line("--require-plan", *addresses, "--node-id", node, "--to", "DIR")

    def after_start(self, flag: str) -> str:
        return self._line(flag, "--bootstrap-servers", self.bootstrap_servers or "HOST:PORT")

    def _line(self, *more: str) -> str:
        return self.invocation.command_line(
            f"restore {self.command}", *_given(("--plan", self.plan_file)), *more
        )


def _given(*options: tuple[str, object]) -> list[str]:
    return [word for flag, value in options if value for word in (flag, str(value))]
