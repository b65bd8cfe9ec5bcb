"""What a plan says: values with stable codes, which become sentences only when they are printed.

Each restore has a `StrEnum` of codes and a wording for each. Scripts rely on the codes and on the names of
the facts, so those do not change. No fact holds a secret.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from string import Formatter

from logkeel.base.listing import listed
from logkeel.base.quoting import printable
from logkeel.base.times import format_time
from logkeel.errors import Refused

Fact = int | str | tuple[int | str, ...]
Wording = Mapping[str, str]
"""By code. `{name}` is a fact. Of a list, `{name:#}` is the length, and `{name:5}` names at most five.

`{name:time}` shows milliseconds since 1970 as a time, and `{name:quoted}` quotes each name of a list.
"""


@dataclass(frozen=True, slots=True)
class Entry:
    code: str
    facts: Mapping[str, Fact] = field(default_factory=dict)


def entry(code: str, /, **facts: int | str | Iterable[int | str]) -> Entry:
    return Entry(code, {name: v if isinstance(v, int | str) else tuple(v) for name, v in facts.items()})


def sentence(each: Entry, wording: Wording) -> str:
    return _Sentences().vformat(wording[each.code], (), each.facts)


def sentences(entries: Iterable[Entry], wording: Wording, most: int = 5) -> list[str]:
    """Of a run of entries with one code, only the first few: a topic can have thousands of partitions."""
    lines: list[str] = []
    for _, alike in groupby(entries, key=lambda each: each.code):
        run = list(alike)
        lines += (sentence(each, wording) for each in run[:most])
        if len(run) > most:
            lines[-1] += f" There are {len(run) - most} more like this."
    return lines


def documents(entries: Iterable[Entry], wording: Wording) -> list[dict[str, object]]:
    """For `--json`."""
    return [{"code": each.code, **each.facts, "text": sentence(each, wording)} for each in entries]


class Stopped(Refused):
    """No plan can be made, for reasons that have codes."""

    def __init__(self, reason: Entry, wording: Wording, *, more: Iterable[Entry] = ()) -> None:
        self.reason = reason
        self.reasons = (reason, *more)
        super().__init__("\n".join(sentence(each, wording) for each in self.reasons))


class _Sentences(Formatter):
    def format_field(self, value: object, format_spec: str) -> str:
        return printable(self._shown(value, format_spec))

    def _shown(self, value: object, format_spec: str) -> str:
        if format_spec == "time" and isinstance(value, int):
            return format_time(value)
        if format_spec == "quoted" and isinstance(value, tuple):
            return ", ".join(map(repr, value))
        if not isinstance(value, tuple):
            return format(value, format_spec)
        if format_spec == "#":
            return str(len(value))
        return listed(value, int(format_spec)) if format_spec else listed(value)
