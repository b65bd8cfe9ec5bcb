"""This machine's clock against another."""

from logkeel.base.checks import Check, failed, passed, warned
from logkeel.base.times import format_age

_NOTICEABLE = 5.0
"""Stores round to whole seconds."""
_HARMFUL = 300.0
"""Tokens and signed requests start to be refused, and a point in time can be off by a whole incident."""
_FIX = (
    "Synchronise both clocks, with NTP or chrony. Lag, staleness and `--at` all compare one with the other."
)


def compare_clocks(name: str, other: str, reading: float, *, before: float, after: float) -> Check:
    """`reading` is the other clock at some moment between `before` and `after` on this one."""
    ahead = max(before - reading, 0.0) or min(after - reading, 0.0)
    if abs(ahead) <= _NOTICEABLE:
        return passed(name, f"this machine's clock is within {_NOTICEABLE:g} s of {other}")
    detail = (
        f"this machine's clock is {format_age(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} {other}"
    )
    return (failed if abs(ahead) > _HARMFUL else warned)(name, detail, _FIX)
