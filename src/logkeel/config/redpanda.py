"""The `redpanda:` section."""

from pathlib import Path

from pydantic import Field

from logkeel.config.controllers import ControllerSettings


class RedpandaSettings(ControllerSettings):
    data_directory: Path = Field(description="Redpanda's data_directory.")
    admin_url: str = Field("http://127.0.0.1:9644", description="The admin API of the same node.")
