"""The operator's word on connectors and applications that are ahead of their data. No I/O.

A reset repeats output that others may have acted on, and keeping loses data. So neither is a default.
"""

import glob
from collections.abc import Collection, Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase

from logkeel.base.listing import listed
from logkeel.base.quoting import shell_word
from logkeel.errors import UsageError
from logkeel.restore.cluster.plan import ClusterRequest


class Answer(Enum):
    RESET = auto()
    KEEP = auto()


def answer_for(name: str, request: ClusterRequest) -> Answer | None:
    """A name overrules a glob, and any glob overrules `*`."""
    reset, keep = _weight(name, request.reset_offsets), _weight(name, request.keep_offsets)
    if reset and reset == keep:
        raise UsageError(f"both --reset-offsets and --keep-offsets match {name!r}; name it in just one")
    return Answer.RESET if reset > keep else Answer.KEEP if keep else None


def require_used(request: ClusterRequest, asked: Collection[str]) -> None:
    """A mistyped name would leave its connector to the other option's `*`."""
    for flag, patterns in (
        ("--reset-offsets", request.reset_offsets),
        ("--keep-offsets", request.keep_offsets),
    ):
        for pattern in patterns:
            if pattern != "*" and not any(_weight(name, [pattern]) for name in asked):
                others = f"; those are {listed([repr(each) for each in sorted(asked)])}" if asked else ""
                raise UsageError(
                    f"{flag} {pattern!r} matches no connector or application that needs an answer{others}"
                )


def argument_for(name: str) -> str:
    """What to type after either option, to match just that name."""
    return shell_word(glob.escape(name))


def _weight(name: str, patterns: Iterable[str]) -> int:
    weights = (
        3 if each in (name, glob.escape(name)) else 1 if each == "*" else 2
        for each in patterns
        if each == name or fnmatchcase(name, each)
    )
    return max(weights, default=0)
