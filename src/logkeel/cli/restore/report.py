"""What the plans of `restore topic`, `restore groups` and `restore redpanda` print alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from logkeel.cli.output import COMMAND_INDENT, printable, say, say_fitted
from logkeel.errors import BackupDamaged
from logkeel.restore.entries import Entry, Stopped, Wording, documents, entry, sentences

BACKUP_DAMAGED = "backup_damaged"


def print_list(heading: str, lines: Iterable[str]) -> None:
    if lines := list(lines):
        say(f"\n{heading}:")
        for line in lines:
            say_fitted(f"  - {printable(line)}")


def print_entries(edits: Sequence[Entry], warnings: Sequence[Entry], wording: Wording) -> None:
    print_list("Edits", sentences(edits, wording))
    print_list("Warnings", sentences(warnings, wording))


def plan_document(
    facts: Mapping[str, object],
    edits: Sequence[Entry],
    warnings: Sequence[Entry],
    wording: Wording,
    steps: Sequence[str] = (),
) -> dict[str, object]:
    return {
        "plan": {**facts, "edits": documents(edits, wording), "warnings": documents(warnings, wording)},
        "refusals": [],
        "steps": [step.replace(f"\n{COMMAND_INDENT}", "\n") for step in steps],
    }


@contextmanager
def reporting_refusal(report: Callable[[object], None], wording: Wording) -> Iterator[None]:
    """Around the making of a plan. The error goes on, to be printed and to set the exit status."""
    try:
        yield
    except (Stopped, BackupDamaged) as error:
        reasons = error.reasons if isinstance(error, Stopped) else [entry(BACKUP_DAMAGED, detail=str(error))]
        refusals = documents(reasons, {**wording, BACKUP_DAMAGED: "{detail}"})
        report({"plan": None, "refusals": refusals, "steps": []})
        raise
