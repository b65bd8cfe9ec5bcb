"""What brings a backed-up state's topics, configs, ACLs and quotas into a cluster. No I/O.

Invariants:
- Nothing is removed. What the cluster has with another value changes only with `overwrite`.
- Topics go by name, and the cluster places their replicas.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from logkeel.formats.topics.ksqldb import COMMAND_TOPIC
from logkeel.live.settings import HIDDEN
from logkeel.live.unseen import Subject, Unseen
from logkeel.metadata.state.cluster import ClusterState, ConfigType
from logkeel.restore.entries import Entry, entry
from logkeel.restore.metadata.codes import Left, Warn
from logkeel.restore.metadata.items import (
    AclItem,
    Config,
    Credential,
    Definition,
    Item,
    PartitionCount,
    Quota,
    TopicItem,
    Value,
    Values,
    same,
    topic_config,
)
from logkeel.restore.metadata.plan import Change, Consent, Plan, admit, by_detail, naming
from logkeel.restore.metadata.selector import Selector
from logkeel.restore.metadata.target import Target
from logkeel.restore.topics.profiles import BROKERS_OWN

_MIN_ISR = "min.insync.replicas"
_INTERNAL = ("__", "_redpanda", "_confluent")
_KINDS = {
    Subject.TOPICS: {"topic", "config"},
    Subject.TOPIC_CONFIGS: {"topic", "config"},
    Subject.BROKER_CONFIGS: {"config"},
    Subject.CLIENT_CONFIGS: {"config"},
    Subject.ACLS: {"acl"},
    Subject.QUOTAS: {"quota"},
}
_OF_HOSTS = (
    *("listener", "advertised.", "ssl.", "sasl.", "principal.builder.", "config.providers"),
    *("log.dir", "cordoned.", "metric.reporters", "confluent.placement."),
    *("leader.replication.throttled.replicas", "follower.replication.throttled.replicas"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class CopyRequest:
    selector: Selector = field(default_factory=Selector)
    replication_factor: int | None = None
    overwrite: bool = False
    consent: Consent = field(default_factory=Consent)


def is_internal(name: str) -> bool:
    """A topic of the brokers, or of their vendor."""
    return name.startswith(_INTERNAL) and not COMMAND_TOPIC.fullmatch(name)


def is_tied_to_hosts(item: Config) -> bool:
    own = item.resource.type == ConfigType.BROKER and bool(item.resource.name)
    return own or item.name.startswith(_OF_HOSTS)


def plan_copy(
    state: ClusterState,
    target: Target,
    request: CopyRequest,
    *,
    unseen: Sequence[Unseen] = (),
    doubts: Sequence[str] = (),
) -> Plan:
    """`unseen` is what polling could not see of `state`, and `doubts` what else may be wrong with it."""
    draft = _Draft(Values(state), target, request).plan()
    lacking = [each for each in unseen if _would_take(request.selector, each)]
    left = (entry(Left.NOT_BACKED_UP, detail=each.reason) for each in lacking if each.cause.fails)
    reasons = (*doubts, *(each.reason for each in lacking if not each.cause.fails))
    warnings = (entry(Warn.BACKUP_INCOMPLETE, detail=reason) for reason in reasons)
    draft = replace(draft, left=(*left, *draft.left), warnings=(*warnings, *draft.warnings))
    return admit(draft, target, request.consent)


def _would_take(selector: Selector, unseen: Unseen) -> bool:
    kinds = _KINDS.get(unseen.subject, set())
    if not kinds & (selector.kinds or kinds):
        return False
    if unseen.subject in (Subject.TOPICS, Subject.TOPIC_CONFIGS):
        return not unseen.names or any(map(selector.takes_topic, unseen.names))
    if unseen.subject is Subject.BROKER_CONFIGS and unseen.names and "" not in unseen.names:
        return False  # those of single brokers are left out in any case
    return unseen.subject is Subject.ACLS or not selector.topics


class _Draft:
    def __init__(self, source: Values, target: Target, request: CopyRequest) -> None:
        self._source, self._target, self._request = source, target, request
        self._named = request.selector.among(source.state.topic_ids)
        self._changes: list[Change] = []
        self._left: list[Entry] = []
        self._unseen: list[tuple[Item, str]] = []
        self._created: set[str] = set()
        self._crowded: dict[int, list[str]] = {}
        self._other_factor: list[str] = []
        self._host_settings: list[Item] = []
        self._lowered: list[Item] = []
        self._settled = 0

    def plan(self) -> Plan:
        for item in self._source:
            if not self._named(item) or self._is_left_out(item.topic):
                continue
            if isinstance(item, TopicItem):
                self._topic(item)
            elif isinstance(item, Config):
                self._config(item)
            elif isinstance(item, AclItem | Quota):
                self._compare(item, self._source[item])
        brokers = len(self._target.served.info.brokers)
        crowded = (
            entry(Left.TOO_FEW_BROKERS, factor=factor, brokers=brokers, topics=topics)
            for factor, topics in self._crowded.items()
        )
        return Plan(
            changes=tuple(self._changes),
            left=(*self._left, *crowded, *by_detail(Left.UNSEEN, self._unseen)),
            warnings=tuple(self._warnings()),
            settled=self._settled,
        )

    def _is_left_out(self, topic: str | None) -> bool:
        """A vendor's topic is taken if it is named in full."""
        if topic is None or topic not in self._source.state.topic_ids:
            return topic is not None
        return topic in BROKERS_OWN or (is_internal(topic) and topic not in self._request.selector.topics)

    def _topic(self, item: TopicItem) -> None:
        source: Definition = self._source[item]
        live: Definition | None = self._target.values[item]
        factor = self._request.replication_factor or source.replication_factor
        if live is None:
            self._created.add(item.name)
            if factor > len(self._target.served.info.brokers):
                self._crowded.setdefault(factor, []).append(item.name)
                return
            values = {key: self._portable(topic_config(item.name, key)) for key in source.config}
            config = {key: value for key, value in values.items() if value is not None}
            self._compare(item, replace(source, replication_factor=factor, config=config))
            return
        if live.replication_factor != factor:
            self._other_factor.append(item.name)
        if live.partitions > source.partitions:
            counts = {"current": live.partitions, "wanted": source.partitions}
            self._left.append(entry(Left.TOO_MANY_PARTITIONS, topic=item.name, **counts))
        else:
            self._compare(PartitionCount(item.name), source.partitions)

    def _config(self, item: Config) -> None:
        if item.topic in self._created or (wanted := self._portable(item)) is None:
            return
        if item.topic is not None and item.topic not in self._target.values.state.topic_ids:
            self._left.append(entry(Left.TOPIC_GONE, subject=str(item)))
        else:
            self._compare(item, wanted)

    def _portable(self, item: Config) -> str | None:
        value: str = self._source[item]
        factor = self._request.replication_factor
        if is_tied_to_hosts(item):
            self._host_settings.append(item)
            return None
        if value == HIDDEN and self._target.values[item] is None:
            self._left.append(entry(Left.VALUE_UNKNOWN, subject=str(item)))
            return None
        if factor and item.name == _MIN_ISR and value.strip().isdecimal() and int(value) > factor:
            self._lowered.append(item)
            return str(factor)
        return value

    def _compare(self, item: Item, wanted: Value) -> None:
        live = self._target.values[item]
        if reason := self._target.why_unseen(item):
            self._unseen.append((item, reason))
        elif same(live, wanted) or (self._target.is_secret(item) and not self._request.overwrite):
            self._settled += 1
        elif live is None or self._request.overwrite:
            self._changes.append(Change(item=item, current=live, wanted=wanted))
        else:
            values = {"current": item.spoken(live), "wanted": item.spoken(wanted)}
            self._left.append(entry(Left.DIFFERS, subject=str(item), **values))

    def _warnings(self) -> Iterator[Entry]:
        source, live, selector = self._source, self._target.values, self._request.selector
        if internal := [
            x for x in source.state.topic_ids if self._named(TopicItem(x)) and self._is_left_out(x)
        ]:
            yield entry(Warn.INTERNAL_LEFT_OUT, topics=sorted(internal))
        yield from naming(Warn.HOST_SETTINGS_LEFT_OUT, self._host_settings)
        absent = {key.user for key in source.state.scram_credentials if live[Credential(key)] is None}
        if absent and selector == Selector():
            yield entry(Warn.USERS_LEFT_OUT, users=sorted(absent))
        yield from naming(Warn.MIN_ISR_LOWERED, self._lowered, factor=self._request.replication_factor or 0)
        if self._other_factor:
            yield entry(Warn.FACTOR_DIFFERS, topics=self._other_factor)
        configs = [item for item in live if isinstance(item, Config) and self._named(item)]
        shared = [x for x in configs if not (self._is_left_out(x.topic) or is_tied_to_hosts(x))]
        yield from naming(Warn.ONLY_IN_CLUSTER, (x for x in shared if x.topic and source[x] is None))
        if not self._request.overwrite:
            secrets = (x for x in shared if self._target.is_secret(x) and source[x] is not None)
            yield from naming(Warn.SECRETS_KEPT, secrets)
