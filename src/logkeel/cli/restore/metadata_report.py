"""What `undo` and `restore metadata` print alike."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from logkeel.cli.output import count_of, say
from logkeel.cli.restore.report import print_list
from logkeel.restore.entries import Entry, documents, sentences
from logkeel.restore.metadata.codes import WORDING
from logkeel.restore.metadata.execution import Outcome
from logkeel.restore.metadata.plan import Plan, Stage

_SIGNS = {"add": "+", "remove": "-", "change": "~"}
_MOST_ALIKE = 50
_NOUNS = {"acl": "ACL", "scram_credential": "credential"}


def print_plan(plan: Plan, left_heading: str, further: Sequence[str] = ()) -> None:
    """Every change is shown, however many. The count comes last, where it is seen."""
    if plan.changes or further:
        say("\nChanges, in this order:")
    lines = [(change.stage, f"{_SIGNS[change.action]} {change.text}") for change in plan.changes]
    lines += ((Stage.RECORDS, f"+ {line}") for line in further)
    for _, line in sorted(lines, key=lambda each: each[0]):
        say(f"  {line}")
    _print_entries("Warnings", plan.warnings)
    _print_entries(left_heading, plan.left)
    kinds = Counter(change.item.kind for change in plan.changes)
    counts = ", ".join(count_of(count, _NOUNS.get(kind, kind)) for kind, count in kinds.items())
    settled = f" Already as wanted: {plan.settled}." if plan.settled else ""
    if counts:
        say(f"\nTo change: {counts}.{settled}")
    elif not further:
        say(f"\nNothing to change.{settled}")


def conclude(
    report: Callable[[object], None], facts: Mapping[str, object], plan: Plan, outcome: Outcome | None
) -> int:
    """Returns the exit status. `outcome` is None if the plan was not carried out."""
    report(
        {
            "plan": {
                **facts,
                "changes": [change.as_json() for change in plan.changes],
                "settled": plan.settled,
                "left": documents(plan.left, WORDING),
                "warnings": documents(plan.warnings, WORDING),
            },
            "refusals": [],
            "outcome": outcome
            and {
                "done": outcome.done,
                "left": documents(outcome.left, WORDING),
                "warnings": documents(outcome.warnings, WORDING),
            },
        }
    )
    left = len(plan.left) + (len(outcome.left) if outcome else 0)
    if outcome:
        _print_entries("Warnings", outcome.warnings)
        _print_entries("Failed", outcome.left)
        say(f"\nMade {count_of(outcome.done, 'change')}, and read them back.")
    if left:
        say(f"This is not all that was asked for: see the {count_of(left, 'reason')} above.")
    return 1 if left else 0


def _print_entries(heading: str, entries: Sequence[Entry]) -> None:
    print_list(heading, sentences(entries, WORDING, most=_MOST_ALIKE))
