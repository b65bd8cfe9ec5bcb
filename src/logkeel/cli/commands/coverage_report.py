"""Printing which topics lack a fresh backup, for `status` and `drill`."""

from logkeel.base.listing import listed
from logkeel.cli.output import count_of, say, say_fitted
from logkeel.inspection.coverage.rules import TopicCoverage
from logkeel.inspection.coverage.wording import grouped

_WIDTH = 13


def print_coverage(coverage: TopicCoverage) -> None:
    """Every unprotected topic is named. The other lists are cut short, and whole in the JSON."""
    if coverage == TopicCoverage():
        return
    say(f"\nCoverage: {count_of(len(coverage.protected), 'topic')} with a fresh backup")
    for group in grouped(coverage.unprotected):
        _row("UNPROTECTED", f"{group.meaning}: {', '.join(group.topics)}")
        _row("fix", group.fix or "")
    for group in grouped(coverage.noted):
        _row("note", f"{group.meaning}: {listed(group.topics)}")
    for reason in coverage.unchecked:
        _row("UNCHECKED", reason)


def _row(label: str, text: str) -> None:
    say_fitted(f"  {label:<{_WIDTH}}{text}")
