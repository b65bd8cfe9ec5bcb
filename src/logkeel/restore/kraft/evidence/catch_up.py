"""Giving a state what a running broker has applied since its end. No I/O.

No secret is replaced, since brokers tell none. One that is new is named.
"""

from logkeel.live import settings
from logkeel.live.merge import new_secrets, take_definitions
from logkeel.live.served import Served
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Warn


def catch_up(state: ClusterState, live: Served) -> list[Entry]:
    """Returns warnings of what could not be learned."""
    take_definitions(state, live)
    hidden = sorted(map(settings.describe_config, new_secrets(state, live)))
    known = settings.expected_scram_users(state)
    served = known if live.users is None else live.users
    for key in known.keys() - served.keys():
        del state.scram_credentials[key]
    users = sorted({key.user for key, iterations in served.items() if known.get(key) != iterations})
    warnings = [
        users and entry(Warn.USERS_NOT_LEARNED, users=users),
        hidden and entry(Warn.CONFIGS_NOT_LEARNED, configs=hidden),
    ]
    return [*(each for each in warnings if isinstance(each, Entry)), entry(Warn.NOT_LEARNABLE)]
