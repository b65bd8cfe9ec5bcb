"""Wiring for the `kraft:` section."""

from logkeel.config.controllers import KraftSettings
from logkeel.config.settings import Settings
from logkeel.daemon.roster import Roster
from logkeel.kafka.quorum import QuorumClient
from logkeel.sources.kraft_files import KraftFileSource


async def enrol(settings: Settings, kraft: KraftSettings, roster: Roster, *, assume_committed: bool) -> None:
    if kraft.metadata_log_dir is None:
        from logkeel.sources.kraft_remote import KraftRemoteSource

        roster.add(KraftRemoteSource(settings.kafka.access(), kraft.cluster_id), settings.policy(kraft))
        return
    quorum = None
    if not assume_committed:
        quorum = QuorumClient(settings.kafka.access())
        roster.resources.push_async_callback(quorum.close)
    roster.add(KraftFileSource(kraft.metadata_log_dir, quorum), settings.policy(kraft))
