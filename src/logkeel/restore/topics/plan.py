"""Planning a topic's restore. It asks the cluster, and changes nothing."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kio.schema.errors import ErrorCode

from logkeel.archive.objects.ranges import position
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.quoting import shell_word
from logkeel.errors import SourceUnavailable, UsageError
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partition_log import LogRange, log_ranges
from logkeel.kafka.brokers.producing import require_marker_rights, serves_markers
from logkeel.kafka.brokers.topic_admin import TopicConfig, alter_config, create_topic, describe_config
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.kafka.errors import AclDenied, RequestFailed
from logkeel.restore.entries import Entry, Stopped, entry
from logkeel.restore.topics.codes import WORDING, Edit, Refusal, Warn
from logkeel.restore.topics.comparison import PartitionProgress, RecordsDiffer, compare
from logkeel.restore.topics.origin import Origin
from logkeel.restore.topics.profiles import BROKERS_OWN, KSQLDB, ORDINARY, Profile, profile_for
from logkeel.restore.topics.settings import (
    MAX_MESSAGE_BYTES,
    UNCOMPACTED,
    ConfigPlan,
    changes_to,
    is_compacted,
    plan_config,
)
from logkeel.restore.topics.temporary_settings import Validate, accepts, may_alter, with_usable_holds

_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_MOST_LEADING_MARKERS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicRequest:
    name: str
    preserve_offsets: bool | None = None
    """None leaves it to the profile."""
    replication_factor: int | None = None
    config: Mapping[str, str] = field(default_factory=dict)
    groups_options: Sequence[str] = ()
    """What makes `restore groups` take the same topics at the same moment."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OffsetFilling:
    """How offsets without a record are used up."""

    deleted: Mapping[int, int]
    """By partition: the offset below which null records are written and then deleted."""
    unused: int
    """How many other offsets get a marker, or the profile's filler."""
    markers: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicPlan:
    origin: Origin
    profile: Profile
    name: str
    cluster_id: str | None
    existing: TopicInfo | None
    replication_factor: int | None
    """None is the cluster's default."""
    config: ConfigPlan
    config_changes: Mapping[str, str | None]
    """How the settings of an existing topic will differ in the end."""
    filling: OffsetFilling | None
    """None unless offsets are preserved."""
    progress: Mapping[int, PartitionProgress]
    rejected: Mapping[str, str]
    """The backup's settings that this cluster does not take, with its reasons."""
    groups_options: Sequence[str] = ()

    @property
    def records_held(self) -> int:
        return sum(each.records for each in self.progress.values())

    @property
    def renumbers(self) -> bool:
        holes = self.origin.survey.records != position(self.origin.ends)
        moved = holes or any(each.start for each in self.progress.values())
        return self.profile is ORDINARY and self.filling is None and moved

    @property
    def next_steps(self) -> tuple[str, ...]:
        command = " ".join(("logkeel restore groups", *map(shell_word, self.groups_options)))
        groups = f"If consumer groups read it, run `{command}` before you start them."
        return (groups,) if self.profile is ORDINARY else self.profile.after

    @property
    def edits(self) -> list[Entry]:
        edits = [*self.origin.edits, *self.config.edits]
        edits += (entry(Edit.SETTING_LEFT_OUT, key=key, detail=why) for key, why in self.rejected.items())
        if self.origin.survey.largest_batch > self.config.number(MAX_MESSAGE_BYTES, 2**20):
            edits.append(entry(Edit.MESSAGE_LIMIT_RAISED))
        return edits

    @property
    def warnings(self) -> list[Entry]:
        origin, profile = self.origin, self.profile
        warnings = [*origin.warnings, *self.config.warnings]
        if origin.context is None and not origin.is_file:
            warnings.append(entry(Warn.NO_CONFIG))
        if profile.one_partition and origin.partitions > 1:
            warnings.append(entry(Warn.NEEDS_ONE_PARTITION, system=profile.system, count=origin.partitions))
        if profile.needs_offsets and self.filling is None:
            warnings.append(entry(Warn.OFFSETS_NEEDED, detail=profile.needs_offsets))
        if not origin.survey.records:
            warnings.append(entry(Warn.NO_RECORDS))
        if self.renumbers:
            warnings.append(entry(Warn.OFFSETS_CHANGE))
        return warnings


def check_name(name: str) -> None:
    if name in BROKERS_OWN:
        raise UsageError(
            f"only brokers can write {name}: {BROKERS_OWN[name]}. To look at its records, restore it --as "
            "another name"
        )
    if not _TOPIC_NAME.fullmatch(name) or name in (".", ".."):
        raise UsageError(
            f"{name!r} is not a topic name: Kafka takes up to 249 of A-Z, a-z, 0-9, '.', '_' and '-'"
        )


def profile_of(origin: Origin) -> Profile:
    if origin.is_file:
        return KSQLDB
    compacted = origin.context is not None and origin.context.compacted
    return profile_for(
        origin.topic, compacted=compacted, keys=origin.survey.keys, from_redpanda=origin.from_redpanda
    )


async def plan_restore(
    cluster: Cluster, origin: Origin, topic_request: TopicRequest, now: int, bar: ProgressBar
) -> TopicPlan:
    name, profile = topic_request.name, profile_of(origin)
    check_name(name)
    info = await cluster.metadata(())
    existing = await retrying(partial(cluster.topic, name))
    if existing and len(existing.partitions) > origin.partitions:
        count, needed = len(existing.partitions), origin.partitions
        raise Stopped(entry(Refusal.TOO_MANY_PARTITIONS, topic=name, count=count, needed=needed), WORDING)
    preserve = (
        bool(profile.needs_offsets)
        if topic_request.preserve_offsets is None
        else topic_request.preserve_offsets
    )
    factor = _replication_factor(origin, topic_request, existing, len(info.brokers))
    current, validate = await _current_config(cluster, name, origin.partitions, factor, existing is not None)
    compacted = is_compacted({**current.defaults, **current.overrides})
    progress = await _progress_so_far(cluster, name, origin, preserve, compacted, bar) if existing else {}
    configure = partial(
        plan_config,
        context=origin.context,
        profile=profile,
        chosen=topic_request.config,
        current=current,
        survey=origin.survey,
        replication_factor=factor,
        now=now,
    )
    inherited = {*origin.context.overrides, *origin.context.effective} if origin.context else set()
    optional = inherited - {*topic_request.config, *profile.config}
    rejected = await _rejected_keys(validate, configure(rejected=()).final, optional)
    config = configure(rejected=rejected)
    await validate(config.final)
    alterable = await may_alter(cluster, name)
    config = await with_usable_holds(config, validate, alterable=alterable)
    filling = None
    if preserve:
        compacted = is_compacted(config.effective)
        deletable = not compacted or (alterable and await accepts(validate, config.during | UNCOMPACTED))
        filling = await _filling(cluster, name, origin, profile, compacted=compacted, deletable=deletable)
        if compacted and filling.deleted:
            config = replace(config, holds={**config.holds, **UNCOMPACTED})
    return TopicPlan(
        origin=origin,
        profile=profile,
        name=name,
        cluster_id=info.cluster_id,
        existing=existing,
        replication_factor=factor,
        config=config,
        config_changes=changes_to(config.final, current.overrides) if existing else {},
        filling=filling,
        progress={index: progress.get(index, PartitionProgress()) for index in range(origin.partitions)},
        rejected=rejected,
        groups_options=topic_request.groups_options,
    )


async def ranges_of(cluster: Cluster, name: str, partitions: int = 1) -> dict[int, LogRange]:
    """Waits until the topic has that many partitions, and each a leader."""

    async def attempt() -> dict[int, LogRange]:
        topic = await cluster.topic(name)
        if topic is None or len(topic.partitions) < partitions:
            raise SourceUnavailable(f"the cluster does not list topic {name} with {partitions} partitions")
        return await log_ranges(cluster, topic)

    return await retrying(attempt)


async def _progress_so_far(
    cluster: Cluster, name: str, origin: Origin, preserve: bool, compacted: bool, bar: ProgressBar
) -> dict[int, PartitionProgress]:
    ranges = await ranges_of(cluster, name)
    try:
        return await compare(cluster, name, ranges, origin, offsets=preserve, compacted=compacted, bar=bar)
    except RecordsDiffer as error:
        raise Stopped(entry(Refusal.TOPIC_NOT_EMPTY, topic=name, detail=str(error)), WORDING) from None


def _replication_factor(
    origin: Origin, topic_request: TopicRequest, existing: TopicInfo | None, brokers: int
) -> int | None:
    if existing:
        factor = min(len(partition.replicas) for partition in existing.partitions)
        if topic_request.replication_factor not in (None, factor):
            reason = entry(Refusal.REPLICATION_FACTOR_DIFFERS, topic=existing.name, factor=factor)
            raise Stopped(reason, WORDING)
        return factor
    wanted = topic_request.replication_factor or (
        origin.context.replication_factor if origin.context else None
    )
    if wanted and wanted > brokers:
        raise Stopped(entry(Refusal.TOO_FEW_BROKERS, factor=wanted, brokers=brokers), WORDING)
    return wanted


async def _current_config(
    cluster: Cluster, name: str, partitions: int, factor: int | None, exists: bool
) -> tuple[TopicConfig, Validate]:
    """The config that the topic has, or would get by default, and a way to try another without effect."""

    async def try_creating(config: Mapping[str, str], topic: str = name) -> Mapping[str, str]:
        create = partial(create_topic, cluster, topic, partitions=partitions, replication_factor=factor)
        return await retrying(partial(create, config=config, validate_only=True))

    if not exists:
        return TopicConfig(overrides={}, defaults=await try_creating({})), try_creating

    async def describe() -> TopicConfig:
        return await describe_config(await cluster.any_broker(), name)

    current = await retrying(describe)
    if current.overrides:  # Kafka tells the defaults behind them only for a topic that does not exist yet
        with suppress(AclDenied, RequestFailed):
            hidden = await try_creating({}, f"{name[:200]}-never-created")
            current = replace(current, defaults={**hidden, **current.defaults})

    async def try_altering(config: Mapping[str, str]) -> None:
        if changes := changes_to(config, current.overrides):
            await retrying(partial(alter_config, cluster, name, changes, validate_only=True))

    return current, try_altering


async def _rejected_keys(validate: Validate, config: Mapping[str, str], optional: set[str]) -> dict[str, str]:
    """Those of the optional keys that this cluster does not take, with its reasons."""

    async def rejection(tried: Mapping[str, str]) -> str | None:
        try:
            await validate(tried)
        except RequestFailed as error:
            if error.code != ErrorCode.invalid_config:
                raise
            return str(error)
        return None

    if not await rejection(config):
        return {}
    taken = {key: value for key, value in config.items() if key not in optional}
    if reason := await rejection(taken):
        raise UsageError(f"{reason}; check --topic-config")
    rejected: dict[str, str] = {}
    for _ in range(2):  # one setting may be valid only beside another
        rejected = {}
        for key in sorted(config.keys() - taken.keys()):
            if reason := await rejection({**taken, key: config[key]}):
                rejected[key] = reason
            else:
                taken[key] = config[key]
    return rejected


async def _filling(
    cluster: Cluster, name: str, origin: Origin, profile: Profile, *, compacted: bool, deletable: bool
) -> OffsetFilling:
    markers = await retrying(partial(serves_markers, cluster))
    firsts = {index: origin.survey.firsts.get(index, end) for index, end in origin.ends.items()}
    if not deletable:
        deleted = {}
    elif markers:
        # To move a compacted log's start takes a change of its policy, which a few markers are not worth.
        deleted = {
            index: first
            for index, first in firsts.items()
            if first > _MOST_LEADING_MARKERS or (origin.floor.get(index) and not compacted)
        }
    else:
        deleted = {} if profile.filler_key else {index: first for index, first in firsts.items() if first}
    unused = max(0, sum(origin.ends.values()) - sum(deleted.values()) - origin.survey.records)
    if unused and markers:
        await retrying(partial(require_marker_rights, cluster, name))
    elif unused and not profile.filler_key:
        raise Stopped(entry(Refusal.HOLES_UNFILLABLE, count=unused), WORDING)
    return OffsetFilling(deleted=deleted, unused=unused, markers=markers)
