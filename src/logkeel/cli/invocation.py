"""What every command is given: the way to its settings and its backup."""

import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.base.shell import Shell
from logkeel.cli.late_imports import late_imports
from logkeel.config.daemon import LoggingSettings
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.config.loading import load_kafka_settings, load_settings
from logkeel.config.settings import Settings
from logkeel.daemon.log_output import configure_logging
from logkeel.formats.framings import FRAMINGS
from logkeel.stores.opening import open_store


class Invocation:
    def __init__(self, config: Path | None, overrides: Mapping[str, object]) -> None:
        self.config = config
        self.overrides = overrides
        """The common options, by the dotted key that each one sets; None where it was not given."""

    def settings(self, overrides: Mapping[str, object] | None = None, *, quiet: bool = True) -> Settings:
        """Also sets up logging. `overrides` are a command's own options, by dotted key."""
        settings = load_settings(self.config, {**self.overrides, **(overrides or {})})
        configure_logging(settings.logging, quiet=quiet)
        return settings

    def kafka(self, overrides: Mapping[str, object]) -> KafkaSettings:
        """In place of `settings`, for a command that needs no store."""
        configure_logging(LoggingSettings(), quiet=True)
        return load_kafka_settings(self.config, {**self.overrides, **overrides})

    def command_line(self, command: str, *more: str) -> str:
        """For the shell: another command, which reaches the backup as this one does."""
        keys = self.overrides.get("encryption.key_files")
        options = (
            ("--config", self.config),
            ("--store", self.overrides.get("store.url")),
            ("--endpoint", self.overrides.get("store.endpoint")),
            *(("--key-file", key) for key in (keys if isinstance(keys, list) else ())),
        )
        given = [word for flag, value in options if value for word in (flag, str(value))]
        return shlex.join(["logkeel", *command.split(), *given, *more])

    def shell(self, settings: Settings) -> Shell:
        return Shell(
            start=self.command_line,
            knows_brokers=bool(settings.kafka.bootstrap_servers),
            knows_controllers=bool(settings.kafka.bootstrap_controllers),
        )

    @asynccontextmanager
    async def backup(self, settings: Settings | None = None) -> AsyncIterator[Backup]:
        settings = settings or self.settings()
        keyring = settings.encryption.keyring()
        with late_imports():
            store = await open_store(settings.store.options())
        try:
            yield Backup(store, FRAMINGS, keyring)
        finally:
            await store.close()
