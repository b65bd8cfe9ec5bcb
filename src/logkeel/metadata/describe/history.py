"""What happened to a cluster, told from its replay.

    history = History()
    replay = Replay(snapshot, collect_faults=True, observer=history)
    for piece in pieces:
        replay.feed(piece)
        yield from history.take()
    yield from history.finish()

Events come in offset order. A record that changed nothing gives none, and those of a transaction wait for
its end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from logkeel.metadata.describe.changes import Action, Change, Describer, quoted
from logkeel.metadata.describe.manifest import record_json
from logkeel.metadata.describe.views import Json, Views
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.cluster import ClusterState, ScramKey, quota_entity
from logkeel.metadata.state.replay import Fault

_T = TypeVar("_T")
_Outcome = Callable[[], list[Change]]
"""Made before a record is applied, and called afterwards."""

FIRST_SEEN = "First seen by polling"
"""The name of a transaction that holds no changes, but what earlier polls could not see."""

_OUTLIVE_AN_ABORT = ("fault", "quorum", "voter")


@dataclass(frozen=True, slots=True, kw_only=True)
class Event(Change):
    offset: int
    timestamp: int
    """Milliseconds, by the clock of the controller that led."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Step:
    state: ClusterState
    record: r.AnyRecord
    offset: int
    timestamp: int
    outcome: _Outcome


class History:
    """An observer for `Replay`. It may leave out events from before `since`, which saves describing them."""

    def __init__(self, *, show_secrets: bool = False, since: int | None = None) -> None:
        self._since = since
        self._describe = Describer(Views(show_secrets=show_secrets))
        self._settled: list[Event] = []
        self._held: list[Event] = []
        self._begin: _Step | None = None
        self._step: _Step | None = None

    def take(self) -> list[Event]:
        """The events that have settled since the last call."""
        events, self._settled = self._settled, []
        return events

    def finish(self) -> list[Event]:
        """The remaining events. A transaction that is still open gives one that says so."""
        if self._begin:
            self._discard("unfinished", "has not ended", self._begin)
        return self.take()

    def before(self, state: ClusterState, record: r.AnyRecord, offset: int, timestamp: int) -> None:
        unwanted = self._since is not None and timestamp < self._since and not self._begin
        outcome = list if unwanted else _watch(state, record, self._describe)
        self._step = _Step(state=state, record=record, offset=offset, timestamp=timestamp, outcome=outcome)

    def applied(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        match step.record:
            case r.BeginTransactionRecord():
                self._begin = step
            case r.EndTransactionRecord():
                self._settled += self._held
                self._held, self._begin = [], None
            case r.AbortTransactionRecord(reason=reason):
                self._discard("aborted", "was aborted" + (f" ({quoted(reason)})" if reason else ""), step)
            case _:
                for change in step.outcome():
                    self._add(change, step.offset, step.timestamp)

    def failed(self, fault: Fault) -> None:
        step, self._step = self._step, None
        content: Json | None = None
        if fault.record is not None:
            content = record_json(fault.record, show_secrets=self._describe.views.show_secrets)
        action: Action = "unsupported" if fault.unsupported else "poison"
        change = Change(
            kind="fault",
            action=action,
            subject=content["type"] if content else "",
            text=f"{action} record: {fault.message}",
            topic=_topic_of(step.state, step.record) if step else None,
            after=content,
        )
        self._add(change, fault.offset, fault.timestamp)

    def _add(self, change: Change, offset: int, timestamp: int) -> None:
        event = Event(**change.as_json(), offset=offset, timestamp=timestamp)
        if self._begin and self._begin.record == r.BeginTransactionRecord(name=FIRST_SEEN):
            event = replace(event, text=f"{event.text} (first seen now; it may be older)")
        (self._held if self._begin else self._settled).append(event)

    def _discard(self, action: Action, fate: str, at: _Step) -> None:
        begin = self._begin or at
        name = begin.record.name if isinstance(begin.record, r.BeginTransactionRecord) else None
        kept = [x for x in self._held if x.kind in _OUTLIVE_AN_ABORT or x.subject == "kraft.version"]
        title = f"transaction {quoted(name)}" if name else "transaction"
        text = (
            f"the {title} that began at offset {begin.offset} {fate}; "
            f"changes left out: {len(self._held) - len(kept)}"
        )
        event = Event(
            kind="transaction",
            action=action,
            subject=name or "",
            text=text,
            offset=at.offset,
            timestamp=at.timestamp,
        )
        self._settled += sorted([*kept, event], key=lambda event: event.offset)
        self._held, self._begin = [], None


def _topic_of(state: ClusterState, record: r.AnyRecord) -> str | None:
    match record:
        case r.TopicRecord():
            return record.name
        case r.ClearElrRecord():
            return record.topic_name or None
        case r.PartitionRecord() | r.PartitionChangeRecord() | r.RemoveTopicRecord():
            return state.topics[record.topic_id].name if record.topic_id in state.topics else None
        case _:
            return None


def _compare(look: Callable[[], _T], describe: Callable[[_T, _T], Change]) -> _Outcome:
    old = look()
    return lambda: [describe(old, new)] if (new := look()) != old else []


def _watch(state: ClusterState, record: r.AnyRecord, describe: Describer) -> _Outcome:
    """Note what `record` is about to replace. It may yet prove to be poison, so nothing here may fail."""
    match record:
        case r.PartitionRecord() | r.PartitionChangeRecord() if topic := state.topics.get(record.topic_id):
            name, partitions = topic.name, topic.partitions
            return _compare(
                lambda: partitions.get(record.partition_id),
                lambda old, new: describe.partition(name, old, new),
            )
        case r.TopicRecord():
            return lambda: [describe.topic_created(state.topics[record.topic_id], state)]
        case r.RemoveTopicRecord() if topic := state.topics.get(record.topic_id):
            deletion = describe.topic_deleted(topic, state)
            return lambda: [deletion]
        case r.ClearElrRecord():
            held = [(t, x) for t, x in state.partitions() if x.eligible_leader_replicas or x.last_known_elr]
            return lambda: [
                describe.partition(t.name, old, new)
                for t, old in held
                if (new := t.partitions[old.partition_id]) != old
            ]
        case r.ConfigRecord():
            return _compare(
                lambda: state.configs_of(record.resource_type, record.resource_name).get(record.name),
                describe.config,
            )
        case r.AccessControlEntryRecord() | r.RemoveAccessControlEntryRecord():
            return _compare(lambda: state.acls.get(record.id), describe.acl)
        case r.UserScramCredentialRecord() | r.RemoveUserScramCredentialRecord():
            key = ScramKey(record.name, record.mechanism)
            return _compare(lambda: state.scram_credentials.get(key), describe.scram_credential)
        case r.ClientQuotaRecord():
            return _compare(
                lambda: state.quotas.get(quota_entity(record), {}).get(record.key), describe.quota
            )
        case r.DelegationTokenRecord() | r.RemoveDelegationTokenRecord():
            return _compare(lambda: state.tokens.get(record.token_id), describe.token)
        case r.RegisterBrokerRecord() | r.UnregisterBrokerRecord() | r.BrokerRegistrationChangeRecord():
            return _compare(lambda: state.brokers.get(record.broker_id), describe.broker)
        case r.FenceBrokerRecord() | r.UnfenceBrokerRecord():
            return _compare(lambda: state.brokers.get(record.id), describe.broker)
        case r.RegisterControllerRecord() | r.UnregisterControllerRecord():
            return _compare(lambda: state.controllers.get(record.controller_id), describe.controller)
        case r.FeatureLevelRecord():
            return _compare(lambda: state.features.get(record.name), describe.feature)
        case r.ProducerIdsRecord():
            return _compare(lambda: state.next_producer_id, describe.producer_ids)
        case r.ZkMigrationStateRecord():
            return _compare(lambda: state.zk_migration, describe.zk_migration)
        case r.KRaftVersionRecord():
            return _compare(lambda: state.kraft_version, describe.kraft_version)
        case r.VotersRecord():
            voters = state.voters
            return lambda: describe.voters(voters, state.voters)
        case r.LeaderChangeMessage(leader_id=leader):
            text = f"controller {leader} became the leader of the quorum"
            return lambda: [Change(kind="quorum", action="elected", subject=str(leader), text=text)]
        case _:
            return list
