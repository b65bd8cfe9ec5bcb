"""The `kraft:` section, and what every controller log's section has."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from logkeel.config.secret_files import expanded
from logkeel.config.values import FlushInterval, PositiveDuration, Section


class ControllerSettings(Section):
    flush_interval: FlushInterval = Field(
        0.25, description="Least time between two parts. It bounds the cost of a busy log, and its lag."
    )


class KraftSettings(ControllerSettings):
    noop_interval: PositiveDuration = Field(
        300.0, description="How long batches that change nothing may wait. Losing them loses nothing."
    )
    metadata_log_dir: Path | None = Field(
        None, description="The directory that holds meta.properties and __cluster_metadata-0."
    )
    remote: bool = Field(False, description="Tail the log over the controller listener, with no files.")
    cluster_id: str | None = Field(
        None, description="The cluster's id, for remote capture where no node tells it."
    )

    @field_validator("metadata_log_dir")
    @classmethod
    def _expanded(cls, path: Path | None) -> Path | None:
        return path and expanded(path)

    @model_validator(mode="after")
    def _local_or_remote(self) -> Self:
        if self.remote == (self.metadata_log_dir is not None):
            raise ValueError("set either metadata_log_dir, or remote: true")
        if self.cluster_id is not None and not self.remote:
            raise ValueError("cluster_id goes with remote: true; a node's files hold their own")
        return self
