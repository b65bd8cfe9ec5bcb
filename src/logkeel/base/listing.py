"""Naming many things in one line of a message."""

from collections.abc import Sequence


def listed(items: Sequence[int | str], most: int = 12) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
