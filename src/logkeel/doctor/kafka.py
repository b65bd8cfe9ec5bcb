"""The checks that ask a Kafka cluster, in the order in which they depend on each other."""

import asyncio
from collections.abc import AsyncIterator

from logkeel.base.checks import Check, Outcome, failed, skipped, warned
from logkeel.config.controllers import KraftSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.settings import Settings
from logkeel.doctor.cluster import Reachability, quorum_checks, reach_brokers, reach_controllers
from logkeel.doctor.facts import Facts
from logkeel.doctor.kraft import directory_check, match_check, remote_checks
from logkeel.doctor.topics import topic_checks
from logkeel.errors import ConfigError
from logkeel.formats.kafka.kraft_files import NodeIdentity
from logkeel.kafka.access import KafkaAccess, KerberosLogin, PasswordLogin
from logkeel.kafka.controllers.metadata_log import REMOTE_CAPTURE
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.errors import DESCRIBE_CLUSTER
from logkeel.sources.kraft.remote import KraftRemoteSource

_CONFIG = "config.kafka"


async def kafka_checks(settings: Settings, facts: Facts) -> AsyncIterator[Check]:
    kraft, node = settings.kraft, None
    if kraft and kraft.metadata_log_dir:
        check, node = await directory_check(kraft.metadata_log_dir)
        yield check
    try:
        access = await asyncio.to_thread(kafka_access, settings.kafka)
        findings = [*_missing_addresses(settings, access), *await asyncio.to_thread(_weak_security, access)]
    except ConfigError as error:
        yield failed(_CONFIG, str(error), "Correct the `kafka` section, or the file that it names.")
        return
    for check in findings:
        yield check
    if any(check.outcome is Outcome.FAILED for check in findings):
        return

    async def brokers_reach() -> Reachability:
        return (
            await reach_brokers(access, every_broker=bool(settings.topics))
            if access.brokers
            else Reachability()
        )

    async def controllers_reach() -> Reachability:
        ask_id = node is not None and access.brokers is None
        return (
            await reach_controllers(access, ask_id=ask_id) if kraft and access.controllers else Reachability()
        )

    brokers, controllers = await asyncio.gather(brokers_reach(), controllers_reach())
    facts.cluster_id = controllers.cluster_id if brokers.cluster_id is None else brokers.cluster_id
    for check in (*brokers.checks, *controllers.checks):
        yield check
    if kraft:
        principal = controllers.principal or (None if kraft.remote else brokers.principal)
        if principal is None:
            yield skipped("cluster.quorum", "no address answers")
        else:
            async for check in _kraft_checks(kraft, node, access, principal, facts):
                yield check
    if brokers.principal is not None:
        async for check in topic_checks(settings.topics, access, facts):
            yield check
    elif settings.topics:
        yield skipped("topics.matches", "no broker answers")


async def _kraft_checks(
    kraft: KraftSettings, node: NodeIdentity | None, access: KafkaAccess, principal: str, facts: Facts
) -> AsyncIterator[Check]:
    answered = False
    async with QuorumClient(access) as quorum:
        async for check in quorum_checks(
            quorum, REMOTE_CAPTURE if kraft.remote else DESCRIBE_CLUSTER, principal
        ):
            answered = check.outcome is not Outcome.FAILED or answered
            yield check
        if not answered:
            yield skipped("kraft.remote" if kraft.remote else "kraft.match", "the quorum does not answer")
        elif kraft.metadata_log_dir is None:
            checks, cluster_id = await remote_checks(KraftRemoteSource(access, kraft.cluster_id), principal)
            facts.cluster_id = facts.cluster_id if cluster_id is None else cluster_id
            for check in checks:
                yield check
        elif node is None:
            yield skipped("kraft.match", "the directory cannot be read")
        else:
            yield await match_check(kraft.metadata_log_dir, node, facts.cluster_id, quorum)
    if facts.cluster_id is None and node is not None:
        facts.cluster_id = node.cluster_id


def _missing_addresses(settings: Settings, access: KafkaAccess) -> list[Check]:
    missing = []
    if settings.kraft and settings.kraft.remote and not access.controllers:
        missing.append(("kraft.remote fetches from the controllers", "kafka.bootstrap_controllers"))
    elif settings.kraft and not (access.controllers or access.brokers):
        keys = "kafka.bootstrap_controllers or kafka.bootstrap_servers"
        missing.append(("the quorum must be asked what is committed", keys))
    if settings.topics and not access.brokers:
        missing.append(("topics are read from the brokers", "kafka.bootstrap_servers"))
    return [failed(_CONFIG, f"{why}, and no address is given", f"Set {keys}.") for why, keys in missing]


def _weak_security(access: KafkaAccess) -> list[Check]:
    findings = []
    for security in (endpoints.security() for endpoints in (access.brokers, access.controllers) if endpoints):
        section, login = security.section, security.login
        if security.tls and not security.tls.verify_hostname:
            findings.append(
                warned(
                    _CONFIG,
                    f"`{section}` accepts a trusted certificate that is made out to any host",
                    f"Connect by a name that the certificates list, and set {section}.tls.verify_hostname.",
                )
            )
        challenged = isinstance(login, KerberosLogin) or (
            isinstance(login, PasswordLogin) and login.mechanism != "PLAIN"
        )
        if login and not security.tls and not challenged:
            findings.append(
                warned(
                    _CONFIG,
                    f"`{section}` sends its password or token unencrypted",
                    f"Use a listener with TLS, and set {section}.security_protocol to SASL_SSL.",
                )
            )
    return list(dict.fromkeys(findings))
