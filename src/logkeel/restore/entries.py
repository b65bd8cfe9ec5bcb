"""What a plan says: values with stable codes, which become sentences only when they are printed.

Each restore has a `StrEnum` of codes and a wording for each. Scripts rely on the codes and on the names of
the facts, so those do not change. No fact holds a secret.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from string import Formatter

from logkeel.inspection.listing import listed

Fact = int | str | tuple[int | str, ...]
Wording = Mapping[str, str]
"""By code. `{name}` is a fact. Of a list, `{name:#}` is the length, and `{name:5}` names at most five."""


@dataclass(frozen=True, slots=True)
class Entry:
    code: str
    facts: Mapping[str, Fact] = field(default_factory=dict)


def entry(code: str, /, **facts: int | str | Iterable[int | str]) -> Entry:
    return Entry(code, {name: v if isinstance(v, int | str) else tuple(v) for name, v in facts.items()})


def sentence(each: Entry, wording: Wording) -> str:
    return _Sentences().vformat(wording[each.code], (), each.facts)


def documents(entries: Iterable[Entry], wording: Wording) -> list[dict[str, object]]:
    """For `--json`."""
    return [{"code": each.code, **each.facts, "text": sentence(each, wording)} for each in entries]


class _Sentences(Formatter):
    def format_field(self, value: object, format_spec: str) -> str:
        if not isinstance(value, tuple):
            return format(value, format_spec)
        if format_spec == "#":
            return str(len(value))
        return listed(value, int(format_spec)) if format_spec else listed(value)
