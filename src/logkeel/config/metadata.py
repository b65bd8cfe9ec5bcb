"""The `metadata:` section."""

from pydantic import Field, model_validator

from logkeel.config.topics import is_switch
from logkeel.config.values import PositiveDuration, Section


class MetadataSettings(Section):
    enabled: bool = Field(True, description="`metadata: true` and `metadata: false` are short for this.")
    interval: PositiveDuration = Field(
        10.0,
        ge=0.1,
        le=120,
        description="Time between two polls. With more than 2 minutes, the backup would count as stale.",
    )
    sole_poller: bool = Field(
        False,
        description="Promises that no two daemons ever poll into this store at once. Only a store that "
        "ignores create-only writes needs it.",
    )

    @model_validator(mode="before")
    @classmethod
    def _as_switch(cls, value: object) -> object:
        return {"enabled": value} if is_switch(value) else value
