"""Which dynamic config values may be shown.

The log does not say whether a config is sensitive, and plugins add configs under any name. So a value is
masked unless it is known to be harmless: one of Kafka's text settings listed here, or a number or a
boolean under one of Kafka's own names. A name that sounds like a secret is masked in any case.
"""

import re

from logkeel.metadata.records.definitions import ConfigRecord
from logkeel.metadata.state.cluster import ConfigType

MASK = "[hidden]"

_SECRET_NAME = re.compile(r"passw|passphrase|secret|jaas|credential|private|\.key$", re.IGNORECASE)
_NUMBER_OR_BOOLEAN = re.compile(r"\s*(-?\d+(\.\d+)?(e-?\d+)?|true|false)\s*", re.IGNORECASE)
_LISTENER_PREFIX = re.compile(r"^listener\.name\.[^.]+\.")
_BROKER_FAMILIES = re.compile(
    r"(auto|background|compression|connections?|controller|default|delete|fetch|follower|group|leader|log|max"
    r"|message|metadata|min|num|offsets|producer|queued|quota|remote|replica|share|socket|transaction"
    r"|transactional|unclean)\."
)
_VALIDATED_BY_KAFKA = (ConfigType.TOPIC, ConfigType.CLIENT_METRICS, ConfigType.GROUP)
_HARMLESS_TEXT = frozenset(
    [
        *("cleanup.policy", "compression.type", "message.format.version", "message.timestamp.type"),
        *("follower.replication.throttled.replicas", "leader.replication.throttled.replicas"),
        *("log.cleanup.policy", "log.message.timestamp.type", "cordoned.log.dirs", "metric.reporters"),
        *("advertised.listeners", "listeners", "listener.security.protocol.map", "principal.builder.class"),
        *("max.connections.per.ip.overrides", "config.providers", "match", "metrics"),
        *("errors.deadletterqueue.topic.name", "errors.deadletterqueue.topic.name.prefix"),
        *("share.auto.offset.reset", "share.isolation.level"),
        *("streams.assignor.name", "streams.rack.aware.assignment.tags"),
        *("sasl.enabled.mechanisms", "sasl.mechanism.inter.broker.protocol", "sasl.kerberos.kinit.cmd"),
        *("sasl.kerberos.principal.to.local.rules", "sasl.kerberos.service.name"),
        *("ssl.cipher.suites", "ssl.client.auth", "ssl.enabled.protocols", "ssl.protocol", "ssl.provider"),
        *("ssl.endpoint.identification.algorithm", "ssl.engine.factory.class", "ssl.keymanager.algorithm"),
        *("ssl.keystore.location", "ssl.keystore.type", "ssl.secure.random.implementation"),
        *("ssl.trustmanager.algorithm", "ssl.truststore.location", "ssl.truststore.type"),
    ]
)


def is_secret(config: ConfigRecord) -> bool:
    if config.value is None:
        return False
    name = _LISTENER_PREFIX.sub("", config.name)
    if _SECRET_NAME.search(name):
        return True
    if name in _HARMLESS_TEXT:
        return False
    kafkas_own = config.resource_type in _VALIDATED_BY_KAFKA or _BROKER_FAMILIES.match(name)
    return not (kafkas_own and _NUMBER_OR_BOOLEAN.fullmatch(config.value))


def shown_value(config: ConfigRecord, *, show_secrets: bool) -> str | None:
    return MASK if not show_secrets and is_secret(config) else config.value
