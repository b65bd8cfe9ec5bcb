"""Running every check that applies to a configuration. Groups run side by side, each under a deadline."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from logkeel.archive.objects.header import shown_id
from logkeel.base.checks import Check, Outcome, failed, passed, warned
from logkeel.base.listing import listed
from logkeel.base.tasks import monotonic
from logkeel.config.daemon import HttpSettings
from logkeel.config.redpanda import RedpandaSettings
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.doctor.coverage import coverage_checks
from logkeel.doctor.facts import Facts
from logkeel.doctor.formatted_quorum import history_checks
from logkeel.doctor.kafka import kafka_checks
from logkeel.doctor.secrets import secret_file_checks
from logkeel.doctor.store import store_checks
from logkeel.errors import ConfigError, LogkeelError
from logkeel.formats.log_kinds import CLUSTER_LOGS, LogKind, kind_of
from logkeel.formats.topics.context import REMOTE_LOG_METADATA

_AREAS = ("config", "files", "cluster", "kraft", "redpanda", "topics", "acl", "store", "backup", "encryption")


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    checks: list[Check]
    cut_short: bool = False
    """A deadline passed, so a thread may still be stuck in a file system."""

    @property
    def exit_status(self) -> int:
        failures = [check.name for check in self.checks if check.outcome is Outcome.FAILED]
        return 2 if any(name.startswith("config.") for name in failures) else 1 if failures else 0


async def run_checks(given: Settings, config: Path | None, *, timeout: float) -> Report:
    facts, began = Facts(), monotonic()
    settings = given.model_copy(
        update={"topics": _topics_in_force(given), "metadata": given.polled_metadata()}
    )
    groups = {"files": _local_checks(settings, config), "store": _store_checks(settings, facts)}
    if settings.kraft or settings.topics or settings.metadata:
        groups["cluster"] = kafka_checks(settings, facts)
    if settings.metadata:
        groups["acl"] = _polled_checks(settings)
    groups["kraft"] = history_checks(settings)
    if settings.redpanda:
        groups["redpanda"] = _redpanda_checks(settings.redpanda)
    reports = await asyncio.gather(*(_collect(area, checks, timeout) for area, checks in groups.items()))
    checks = [_sources_check(settings), *(check for report in reports for check in report.checks)]
    checks += _compare(settings, facts)
    if _backup_is_readable(checks) and not any(report.cut_short for report in reports):
        reports.append(await _collect("topics", coverage_checks(given, facts), began + timeout - monotonic()))
        checks += reports[-1].checks
    return Report(checks=sorted(checks, key=_rank), cut_short=any(report.cut_short for report in reports))


def _topics_in_force(settings: Settings) -> TopicsSettings | None:
    try:
        return settings.captured_topics()
    except ConfigError:
        return TopicsSettings()  # the cluster's checks meet the same error, and report it


def _backup_is_readable(checks: list[Check]) -> bool:
    """With this configuration, and as this cluster's."""
    names = {check.name for check in checks}
    failures = (check.name for check in checks if check.outcome is Outcome.FAILED)
    blocked = any(name.startswith(("config.", "backup.", "encryption.")) for name in failures)
    return "backup.timelines" in names and "backup.cluster" not in names and not blocked


def _rank(check: Check) -> int:
    area = check.name.partition(".")[0]
    return _AREAS.index(area) if area in _AREAS else len(_AREAS)


async def _collect(area: str, checks: AsyncIterator[Check], timeout: float) -> Report:
    found = []
    try:
        async with asyncio.timeout(timeout):
            async for check in checks:
                found.append(check)
    except TimeoutError:
        stage = f"after {found[-1].name}" if found else "at their first step"
        stuck = failed(
            f"{area}.timeout",
            f"the {area} checks got no answer within {round(timeout, 3):g} s, {stage}",
            "Look for a frozen server, a firewall that drops packets or a dead mount; or raise --timeout.",
        )
        return Report(checks=[*found, stuck], cut_short=True)
    except ConfigError as error:
        found.append(failed(f"config.{area}", str(error), "Correct the configuration."))
    except LogkeelError as error:
        found.append(failed(f"{area}.error", str(error), "Cure that and run doctor again: it stopped there."))
    return Report(checks=found)


def _sources_check(settings: Settings) -> Check:
    sources = [kind.section for kind in LogKind if getattr(settings, kind.section)]
    if not sources:
        fix = "Set kraft.metadata_log_dir, kraft.remote, redpanda.data_directory or kafka.bootstrap_servers."
        return failed("config.sources", "there is nothing to back up", fix)
    if settings.kafka.bootstrap_controllers and sources == ["topics"]:
        fix = "Set kraft.metadata_log_dir or kraft.remote, unless another daemon backs it up."
        return warned("config.sources", "this backs up only topics, and not the controller log", fix)
    return passed("config.sources", f"the configuration is valid, and backs up {' and '.join(sources)}")


async def _local_checks(settings: Settings, config: Path | None) -> AsyncIterator[Check]:
    for check in await asyncio.to_thread(_listen_checks, settings.http):
        yield check
    for check in await asyncio.to_thread(secret_file_checks, settings, config):
        yield check


def _listen_checks(http: HttpSettings) -> list[Check]:
    """It binds and does not listen, so a daemon that starts in the same instant still gets its port."""
    if (address := http.address()) is None:
        detail = "http.listen is off, so nothing can alert on a stale backup"
        return [warned("config.http", detail, "Set http.listen, and scrape /metrics.")]
    try:
        family, kind, _, _, place = socket.getaddrinfo(
            *address, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            return [passed("config.http", f"{http.listen} is in use, as it is while the daemon runs")]
        fix = "Set http.listen to an address of this machine, with a port above 1023."
        return [failed("config.http", f"cannot listen on {http.listen}: {error}", fix)]
    return [passed("config.http", f"{http.listen} is free for /metrics")]


async def _store_checks(settings: Settings, facts: Facts) -> AsyncIterator[Check]:
    keyring = None
    try:
        keyring = await asyncio.to_thread(settings.encryption.keyring)
    except ConfigError as error:
        yield failed("config.encryption", str(error), "Name readable key files in encryption.key_files.")
    else:
        if keyring.turned_off:
            yield warned(
                "encryption.keys",
                "encryption is turned off, and a backup holds the cluster's passwords in the clear",
                "Unset encryption.turned_off, and run `logkeel trust-unencrypted`.",
            )
        elif keyring.ids:
            yield passed("encryption.keys", f"new objects are encrypted with key {keyring.ids[0]}")
        else:
            yield warned(
                "encryption.keys",
                "no key is set, and a backup holds the cluster's passwords in the clear",
                "Name the backup's key in encryption.key_files. If it never had one, run `logkeel keygen`, "
                "and keep a copy elsewhere.",
            )
    shared_polls = settings.metadata and not settings.metadata.sole_poller
    async for check in store_checks(settings.store, keyring, facts):
        if shared_polls and (check.name, check.outcome) == ("store.create_only", Outcome.WARNING):
            yield failed(
                check.name,
                "the store does not enforce create-only writes, so the daemon refuses to poll into it",
                "Upgrade the server. Or, if no two daemons ever poll at once, set metadata.sole_poller.",
            )
        else:
            yield check


async def _redpanda_checks(redpanda: RedpandaSettings) -> AsyncIterator[Check]:
    from logkeel.doctor.redpanda import redpanda_checks

    async for check in redpanda_checks(redpanda):
        yield check


async def _polled_checks(settings: Settings) -> AsyncIterator[Check]:
    from logkeel.doctor.polled import polled_checks

    async for check in polled_checks(settings.kafka):
        yield check


def _compare(settings: Settings, facts: Facts) -> list[Check]:
    findings = []
    ours = {
        log: cluster_id
        for log, cluster_id in facts.stored_cluster_ids.items()
        if kind_of(log) is not LogKind.REDPANDA and getattr(settings, kind_of(log).section)
    }
    own = facts.cluster_id
    if own is not None and (others := sorted(log for log in ours if ours[log] != own)):
        findings.append(
            warned(
                "backup.cluster",
                f"the newest timeline of {listed(others)} belongs to cluster {shown_id(ours[others[0]])}, "
                f"and this is cluster {shown_id(own)}; a daemon will not go on with it",
                "Give each cluster a store.url of its own. If this one replaces the other, nothing is wrong.",
            )
        )
    topics_only = not (settings.kraft or settings.redpanda or settings.metadata)
    if topics_only and facts.selected_topics and CLUSTER_LOGS.keys().isdisjoint(facts.stored_cluster_ids):
        findings.append(
            warned(
                "backup.metadata",
                "this backs up only topics, and the store has no log of the cluster's definitions and ACLs",
                "Set `metadata: true`, unless another daemon is to back up the controller log.",
            )
        )
    if facts.tiered_topics:
        tiered = listed(facts.tiered_topics)
        if facts.captures_tiered_metadata or f"topics/{REMOTE_LOG_METADATA}" in facts.stored_cluster_ids:
            findings.append(passed("topics.tiered", f"{REMOTE_LOG_METADATA} is captured, for {tiered}"))
        else:
            findings.append(
                warned(
                    "topics.tiered",
                    f"{REMOTE_LOG_METADATA} is not captured, so a rebuilt cluster could not find the "
                    f"tiered segments of {tiered}",
                    "Give a daemon kafka.bootstrap_servers, and let it back up the state topics.",
                )
            )
    return findings
