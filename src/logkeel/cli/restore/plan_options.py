"""What `restore kraft` and `restore cluster` share: one plan file, followed on several hosts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logkeel.cli.invocation import Invocation
from logkeel.errors import UsageError

if TYPE_CHECKING:  # `restore topic` uses this module too, and would load most of `restore kraft`
    from logkeel.restore.kraft.admission import Statements

EveryController = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Every controller, whether it is up or not, comma-separated. logkeel asks them so as not "
        "to restore over a live quorum. Overrides kafka.bootstrap_controllers.",
    ),
]
EveryBroker = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Every broker, whether it is up or not, comma-separated. Overrides kafka.bootstrap_servers.",
    ),
]
BrokersStopped = Annotated[
    bool,
    typer.Option(
        "--brokers-stopped", help="Give your word that every broker that logkeel cannot reach is stopped."
    ),
]
TopicTimelines = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TOPIC=N", help="Which timeline of this topic's backup to use, if it has several. Repeatable."
    ),
]
RequirePlan = Annotated[
    bool,
    typer.Option(
        "--require-plan",
        help="Exit with status 2 if the --plan file is absent, rather than make a new plan. Pass it on "
        "every host but the first.",
    ),
]
NewPlan = Annotated[
    bool,
    typer.Option(
        "--new-plan",
        help="Abandon a plan that was made before, on any host, and make another. Also needed if the "
        "store is read-only.",
    ),
]
ControllersFenced = Annotated[
    bool,
    typer.Option(
        "--controllers-fenced",
        help="In place of the controllers' addresses: give your word that no old controller runs or can "
        "start.",
    ),
]
Voters = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID@HOST:PORT",
        help="A voter of the new quorum, if hosts or ids change. Repeat it to name them all. In full: "
        "ID[@[LISTENER://]HOST:PORT[:DIRECTORY_ID]]. A static quorum needs only the ID.",
    ),
]
ResetOffsets = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Make this source connector or Streams application start over, because some of the data "
        "that it wrote cannot be restored. A name or a glob. Repeatable.",
    ),
]
KeepOffsets = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Let this source connector or Streams application go on from its offsets, without the data "
        "that it lost. A name or a glob. Repeatable.",
    ),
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
    stated: "Statements"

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
