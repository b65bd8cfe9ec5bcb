"""All settings."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.config.controllers import ControllerSettings, KraftSettings
from logkeel.config.daemon import ArchiveSettings, EncryptionSettings, HttpSettings, LoggingSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.config.metadata import MetadataSettings
from logkeel.config.redpanda import RedpandaSettings
from logkeel.config.scheduled import RetentionSettings, VerificationSettings
from logkeel.config.store import StoreSettings
from logkeel.config.topics import TopicsSettings
from logkeel.inspection.coverage.record import DaemonNote
from logkeel.sources.topics.selector import TopicSelector

ENV_PREFIX = "LOGKEEL_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    store: StoreSettings
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    kraft: KraftSettings | None = None
    redpanda: RedpandaSettings | None = None
    metadata: MetadataSettings | None = None
    topics: TopicsSettings | None = None
    encryption: EncryptionSettings = Field(default_factory=EncryptionSettings)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    verification: VerificationSettings = Field(default_factory=VerificationSettings)
    archive: ArchiveSettings = Field(default_factory=ArchiveSettings)
    http: HttpSettings = Field(default_factory=HttpSettings)
    logging: LoggingSettings = Field(default_factory=LoggingSettings)

    def captured_topics(self) -> TopicsSettings | None:
        """The `topics` section in force. Without one, brokers mean the state topics."""
        if self.topics:
            return self.topics if self.topics.enabled else None
        if not (self.kafka.bootstrap_servers or self.kafka.properties_file):
            return None
        return TopicsSettings() if self.kafka.bootstrap_servers or kafka_access(self.kafka).brokers else None

    def polled_metadata(self) -> MetadataSettings | None:
        """The `metadata` section in force. Where no section names a log to back up, brokers mean this one."""
        if self.metadata:
            return self.metadata if self.metadata.enabled else None
        if self.kraft or self.redpanda or (self.topics and self.topics.enabled):
            return None
        return MetadataSettings() if self.kafka.bootstrap_servers or self.kafka.properties_file else None

    def wanted_topics(self) -> TopicSelector | None:
        """What should be in the backup, whoever puts it there. None if these settings do not say."""
        return self.topics.choice() if self.topics else None

    def with_topics(self, patterns: Sequence[str] | None) -> Self:
        if not patterns:
            return self
        topics = (self.topics or TopicsSettings()).including(patterns)
        return self.model_copy(update={"topics": topics, "metadata": self.metadata or self.polled_metadata()})

    def daemon_note(self, daemon_id: str, now: int) -> DaemonNote:
        """What a daemon that starts with these settings says of itself in the coverage record."""
        topics = self.topics or self.captured_topics()
        return DaemonNote(
            id=daemon_id,
            controller=bool(self.kraft or self.redpanda),
            choice=topics.choice() if topics else None,
            stale_after=(topics or TopicsSettings()).stale_after,
            started_at=now,
            written_at=now,
        )

    def policy(self, log: ControllerSettings | TopicsSettings) -> FlushPolicy:
        """How the logs of one section are shipped."""
        return FlushPolicy(
            flush_interval=log.flush_interval,
            noop_interval=log.noop_interval if isinstance(log, KraftSettings) else log.flush_interval,
            takeover_after=self.archive.takeover_after,
            gap_wait=self.archive.gap_wait,
            segment_bytes=int(self.archive.segment_size),
            consolidate_interval=self.archive.consolidate_interval,
            grace=self.archive.grace,
            allow_delete=self.store.allow_delete,
        )
