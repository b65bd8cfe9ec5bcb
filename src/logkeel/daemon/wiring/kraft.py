"""Wiring for the `kraft:` section."""

from logkeel.config.controllers import KraftSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.settings import Settings
from logkeel.daemon.supervisor import Supervisor
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.sources.kraft.files import KraftFileSource


async def set_up(
    settings: Settings, kraft: KraftSettings, supervisor: Supervisor, *, assume_committed: bool
) -> None:
    if kraft.metadata_log_dir is None:
        from logkeel.sources.kraft.remote import KraftRemoteSource

        supervisor.add(
            KraftRemoteSource(kafka_access(settings.kafka), kraft.cluster_id), settings.policy(kraft)
        )
        return
    quorum = None
    if not assume_committed:
        quorum = QuorumClient(kafka_access(settings.kafka))
        supervisor.resources.push_async_callback(quorum.close)
    supervisor.add(KraftFileSource(kraft.metadata_log_dir, quorum), settings.policy(kraft))
