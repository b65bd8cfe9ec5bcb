"""The `topics:` section."""

import re

from pydantic import Field, field_validator

from logkeel.config.values import PositiveDuration, Section, TextList

_NAME = re.compile(r"(?!\.{1,2}$)[A-Za-z0-9._-]{1,249}")
_GLOB = re.compile(r"(?:[A-Za-z0-9._*?-]|\[!?[A-Za-z0-9._-]+\])+")


class TopicsSettings(Section):
    include: TextList | None = Field(
        None, description="Names and globs of the topics to back up. Default: the known state topics."
    )
    exclude: TextList = Field((), description="Names and globs to leave out.")
    group: str | None = Field(
        None, min_length=1, description="A Kafka group through which replicas share the topics."
    )
    group_timeout: PositiveDuration = Field(
        10.0,
        le=3600,
        description="How long a silent replica keeps its topics. Kafka's default allows no less than 6 s.",
    )
    flush_interval: PositiveDuration = Field(
        1.0, description="Least time between two parts of a topic: a busy one costs a PUT this often."
    )
    refresh_interval: PositiveDuration = Field(
        10.0,
        ge=0.1,
        description="Time between looks for new topics and partitions. Settings are read every third time, "
        "and log starts every sixth.",
    )

    @field_validator("include", "exclude")
    @classmethod
    def _are_names_or_globs(cls, patterns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for pattern in patterns or ():
            if not (_GLOB if re.search(r"[*?\[]", pattern) else _NAME).fullmatch(pattern):
                raise ValueError(
                    f"{pattern!r} can match no topic. A name has up to 249 letters, digits, '.', '_' and "
                    "'-'; a glob adds *, ? and [abc]. Regular expressions are not read"
                )
        return patterns

    @field_validator("include")
    @classmethod
    def _selects_something(cls, patterns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if patterns == ():
            raise ValueError("an empty list selects nothing; leave it out to back up the known state topics")
        return patterns
