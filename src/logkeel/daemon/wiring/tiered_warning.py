"""The warning that a backup cannot bring tiered topics back."""

from collections.abc import Sequence

import structlog

from logkeel.archive.objects.keys import TOPICS, log_folder
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.stores.protocol import Store


async def warn_if_uncaptured(store: Store, tiered: Sequence[str]) -> bool:
    """Says whether it warned. The store is asked, since another daemon may be the one that captures it."""
    if not tiered or await store.folders(log_folder(TOPICS + REMOTE_LOG_METADATA)):
        return False
    structlog.get_logger().warning(
        f"some topics use tiered storage, and {REMOTE_LOG_METADATA} is not backed up, so a rebuilt cluster "
        "could not read their remote data; let a daemon with brokers back up the state topics",
        topics=list(tiered[:10]),
    )
    return True
