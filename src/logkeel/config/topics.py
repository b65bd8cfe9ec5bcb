"""The `topics:` section."""

from pydantic import Field

from logkeel.config.values import PositiveDuration, Section, TextList


class TopicsSettings(Section):
    include: TextList | None = Field(
        None, description="Names and globs of the topics to back up. Default: the known state topics."
    )
    exclude: TextList = Field((), description="Names and globs to leave out.")
    group: str | None = Field(None, description="A Kafka group through which replicas share the topics.")
    flush_interval: PositiveDuration = Field(
        1.0, description="Least time between two parts of a topic: a busy one costs a PUT this often."
    )
