"""From the `kafka` section to what the clients take."""

import functools

from logkeel.config.kafka.security import bootstrap_lists, load_security
from logkeel.config.kafka.settings import KafkaSettings, SecuritySettings
from logkeel.kafka.access import Endpoints, KafkaAccess, parse_address


def kafka_access(kafka: KafkaSettings) -> KafkaAccess:
    """Reads every file named, and raises ConfigError for a bad one."""

    servers, controllers = bootstrap_lists(kafka)
    own = (kafka.controllers, "kafka.controllers") if kafka.controllers else (kafka, "kafka")

    def endpoints(addresses: tuple[str, ...], settings: SecuritySettings, section: str) -> Endpoints | None:
        if not addresses:
            return None
        security = functools.partial(load_security, settings, section)
        security()
        return Endpoints(addresses=tuple(map(parse_address, addresses)), security=security)

    return KafkaAccess(
        brokers=endpoints(servers, kafka, "kafka"),
        controllers=endpoints(controllers, *own),
        client_id=kafka.client_id,
        connect_timeout=kafka.connect_timeout,
        request_timeout=kafka.request_timeout,
    )
