"""Which topics the settings select, and which of their patterns select nothing. No I/O."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from logkeel.archive.objects.header import Many
from logkeel.base.listing import listed
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.sources.topics.state_topics import system_by_name

_REGEX_PARTS = re.compile(r"\[[^]]*\][*+?]?|\\[dw][*+?]?|\\.|\.[*+?]|^\^|\$$|\.")


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def as_glob(expression: str, *, dot: str = ".") -> str:
    """The glob that comes closest to a regular expression. `dot` stands in for a bare dot."""

    def translate(found: re.Match[str]) -> str:
        part = found[0]
        if part[0] == "[":
            return part[:-1] + "*" if part[-1] == "+" else part
        if part[:2] in (r"\d", r"\w"):
            return ("[0-9]" if part[1] == "d" else "?") + "*" * (len(part) > 2)
        if part[0] == "\\":
            return part[1]
        return {"^": "", "$": "", ".": dot, ".+": "?*"}.get(part, "*")

    return _REGEX_PARTS.sub(translate, expression)


@dataclass(frozen=True, slots=True, kw_only=True)
class Unmatched:
    """A name or glob that matches no topic."""

    setting: str
    """include or exclude."""
    pattern: str
    glob: str | None = None
    """What to write instead, if the pattern would match as a regular expression."""
    meant: tuple[str, ...] = ()
    """The topics that it would then match."""

    def __str__(self) -> str:
        subject = f"{self.pattern!r} in topics.{self.setting} matches no topic"
        if self.glob is None:
            return f"{subject} that this login can see"
        return (
            f"{subject}: it is read as a glob, and not as a regular expression. "
            f"To match {self.meant[0]}, write {self.glob!r}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicSelector:
    include: Many[tuple[str, ...]] = ()
    exclude: Many[tuple[str, ...]] = ()
    state_topics: bool = True

    @property
    def named(self) -> list[str]:
        """The topics that must exist."""
        return [name for name in self.include if not is_glob(name) and not self.excludes(name)]

    @property
    def searches(self) -> bool:
        return self.state_topics or any(map(is_glob, self.include))

    def excludes(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.exclude)

    def selects(self, name: str, system: str | None = None) -> bool:
        """`system` is given for a state topic that its name alone does not tell."""
        wanted = self.state_topics or (name == TRANSACTION_STATE and bool(self.include))
        state = wanted and (system or system_by_name(name)) is not None
        return (state or any(fnmatchcase(name, each) for each in self.include)) and not self.excludes(name)

    def unmatched(self, topics: Collection[str]) -> list[Unmatched]:
        """A plain name in `exclude` is left alone: it is how a topic that is gone is given up."""
        wanted = [("include", pattern) for pattern in self.include if not self.excludes(pattern)]
        wanted += [("exclude", pattern) for pattern in self.exclude if is_glob(pattern)]
        return [_explained(*each, topics) for each in dict.fromkeys(wanted) if not _matching(each[1], topics)]

    def half_matched(self, topics: Collection[str]) -> list[str]:
        """A warning for each glob that selects topics, and would select more as a regular expression."""
        warnings = []
        for pattern in filter(is_glob, self.include):
            if (wider := as_glob(pattern)) == pattern:
                continue
            missed = [
                name for name in _matching(wider, topics) if not (self.selects(name) or self.excludes(name))
            ]
            if missed and _matching(pattern, topics):
                warnings.append(
                    f"{pattern!r} in topics.include is a glob, and leaves out {listed(missed, 5)}. To take "
                    f"those too, write {wider!r}; if not, name them in topics.exclude"
                )
        return warnings


def _matching(pattern: str, topics: Collection[str]) -> tuple[str, ...]:
    if not is_glob(pattern):
        return (pattern,) if pattern in topics else ()
    return tuple(sorted(name for name in topics if fnmatchcase(name, pattern)))


def _explained(setting: str, pattern: str, topics: Collection[str]) -> Unmatched:
    for glob in (as_glob(pattern), as_glob(pattern, dot="?")) if is_glob(pattern) else ():
        if meant := _matching(glob, topics):
            return Unmatched(setting=setting, pattern=pattern, glob=glob, meant=meant)
    return Unmatched(setting=setting, pattern=pattern)
