"""The `topics:` section."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from logkeel.config.values import FlushInterval, PositiveDuration, Section, TextList
from logkeel.errors import UsageError
from logkeel.inspection.coverage.record import STALE_AFTER
from logkeel.sources.topics.selector import TopicSelector, as_glob, is_glob

_NAME = re.compile(r"(?!\.{1,2}$)[A-Za-z0-9._-]{1,249}")
_GLOB = re.compile(r"(?:[A-Za-z0-9._*?-]|\[!?[A-Za-z0-9._-]+\])+")
_SWITCH = ("true", "false", "on", "off", "yes", "no", "1", "0")
_PATTERNS = TypeAdapter[tuple[str, ...]](TextList)


class TopicsSettings(Section):
    enabled: bool = Field(True, description="`topics: false` is short for turning this off.")
    include: TextList = Field((), description="Names and globs of topics to back up beside the state topics.")
    exclude: TextList = Field((), description="Names and globs to leave out.")
    state_topics: bool = Field(
        True, description="Whether the state topics are backed up without being named."
    )
    group: str | None = Field(
        None, min_length=1, description="A Kafka group through which replicas share the topics."
    )
    group_timeout: PositiveDuration = Field(
        10.0,
        le=3600,
        description="How long a silent replica keeps its topics. Kafka's default allows no less than 6 s.",
    )
    flush_interval: FlushInterval = Field(
        1.0,
        description="Least time between two rounds. A round is one PUT for all changed topics.",
    )
    offsets_flush_interval: FlushInterval | None = Field(
        None,
        description="How long consumers' commits wait when no other topic changes. By default ten times "
        "flush_interval, up to 10 s.",
    )
    refresh_interval: PositiveDuration = Field(
        10.0,
        ge=0.1,
        description="Time between looks for new topics and partitions. Settings are read every third time, "
        "and log starts every sixth.",
    )
    stale_after: PositiveDuration = Field(
        STALE_AFTER,
        description="How long ago a topic may last have been in sync, and still count as protected.",
    )

    def choice(self) -> TopicSelector:
        if not self.enabled:
            return TopicSelector(state_topics=False)
        return TopicSelector(include=self.include, exclude=self.exclude, state_topics=self.state_topics)

    def offsets_interval(self) -> float:
        """Consumers commit all the time, and a lost commit only makes one read some records again."""
        return max(self.flush_interval, self.offsets_flush_interval or min(10 * self.flush_interval, 10))

    def including(self, patterns: Sequence[str]) -> "TopicsSettings":
        """With the names and globs of `--topic` added."""
        try:
            added = self._are_names_or_globs(_PATTERNS.validate_python(list(patterns)))
        except ValueError as error:
            raise UsageError(f"--topic: {error}") from None
        if not added:
            raise UsageError("--topic needs a name or a glob")
        before = self.choice()
        return self.model_copy(
            update={"enabled": True, "include": before.include + added, "state_topics": before.state_topics}
        )

    @model_validator(mode="before")
    @classmethod
    def _as_switch(cls, value: object) -> object:
        return {"enabled": value} if is_switch(value) else value

    @field_validator("include", "exclude")
    @classmethod
    def _are_names_or_globs(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if not _well_formed(pattern):
                advice = f": write {glob!r}" if _well_formed(glob := as_glob(pattern)) else ""
                raise ValueError(
                    f"{pattern!r} can match no topic. A name has up to 249 letters, digits, '.', '_' and "
                    f"'-'; a glob adds *, ? and [abc]. Regular expressions are not read{advice}"
                )
        return patterns

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if self.enabled and not (self.include or self.state_topics):
            raise ValueError("with state_topics: false, name topics in include; or write `topics: false`")
        return self


def is_switch(value: object) -> bool:
    """Whether a whole section is written as `false` or `true`."""
    return isinstance(value, bool | str) and str(value).lower() in _SWITCH


def _well_formed(pattern: str) -> bool:
    return (_GLOB if is_glob(pattern) else _NAME).fullmatch(pattern) is not None
