"""Wiring for the `redpanda:` section."""

from logkeel.config.redpanda import RedpandaSettings
from logkeel.config.settings import Settings
from logkeel.daemon.supervisor import Supervisor
from logkeel.sources.redpanda.admin import AdminClient
from logkeel.sources.redpanda.source import RedpandaSource


async def set_up(
    settings: Settings, redpanda: RedpandaSettings, supervisor: Supervisor, *, assume_committed: bool
) -> None:
    admin = None
    if not assume_committed:
        admin = AdminClient(redpanda.access)
        supervisor.resources.push_async_callback(admin.close)
    paths = redpanda.paths(running=not assume_committed)
    source = RedpandaSource(paths, admin, kvstore_interval=redpanda.kvstore_interval)
    supervisor.add(source, settings.policy(redpanda))
