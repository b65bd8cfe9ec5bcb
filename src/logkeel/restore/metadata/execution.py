"""Making a plan's changes, stage by stage, and reading them back.

A change that fails is reported, and holds up no other. Wherever this is interrupted, the same command makes a
plan of the rest.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from logkeel.base.backoff import Backoff
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import monotonic
from logkeel.errors import LogkeelError, SourceError
from logkeel.kafka.brokers import alterations
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.errors import RequestFailed
from logkeel.metadata.records.versions import METADATA_VERSION
from logkeel.restore.entries import Entry, entry
from logkeel.restore.metadata.codes import Left, Warn
from logkeel.restore.metadata.items import (
    AclItem,
    Config,
    Credential,
    Feature,
    Item,
    PartitionCount,
    Quota,
    Replicas,
    TopicItem,
    same,
)
from logkeel.restore.metadata.plan import Change, Plan, Stage, by_detail, naming, refusal_of
from logkeel.restore.metadata.target import Target, read_target
from logkeel.restore.metadata.vetting import new_topic

_K = TypeVar("_K", bound=Hashable)
_Errors = dict[Item, LogkeelError]

Fill = Callable[[str], Awaitable[Sequence[Entry]]]
"""Creates a topic with its records. Returns why it could not."""

_READ_BACK_SECONDS = 30.0
_SECONDS_PER_PARTITION = 0.1
"""A broker shows no further change until it has made the logs of the topics before it."""
_NO_READ_BACK_AFTER = (Stage.URGENT, Stage.FEATURES, Stage.TOPICS, Stage.RECORDS, Stage.AFTER_RECORDS)
"""No later stage needs these to have arrived, or can keep the login from seeing them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    done: int
    left: tuple[Entry, ...]
    warnings: tuple[Entry, ...] = ()


async def carry_out(
    cluster: Cluster, plan: Plan, target: Target, bar: ProgressBar, *, stale: bool, fill: Fill | None = None
) -> Outcome:
    """`stale` says that time has passed since `target` was read. A request overwrites whatever is there."""
    left: list[Entry] = []
    changes = list(plan.changes)
    if stale:
        now = await read_target(cluster, target.values.state, (change.item for change in changes))
        moved = {c.item: None for c in changes if not same(now.values[c.item], target.values[c.item])}
        left += naming(Left.CHANGED_MEANWHILE, moved)
        changes = [c for c in changes if c.item not in moved and TopicItem(c.item.topic or "") not in moved]
    done, denied = 0, 0
    unread: list[Change] = []
    failed_topics: set[str | None] = set()
    for stage in Stage:
        some = [each for each in changes if each.stage is stage and each.item.topic not in failed_topics]
        if stage is Stage.RECORDS and fill:
            for name in filter(None, (change.item.topic for change in some)):
                reasons = await fill(name)
                left += reasons
                done += not reasons
                failed_topics |= {name} if reasons else set()
        elif some:
            bar.begin("Changing the cluster", len(some))
            errors = await _apply(cluster, some, target, bar)
            refusals = (refusal_of(c.item, c.wanted, errors[c.item]) for c in some if c.item in errors)
            left += by_detail(Left.REFUSED, refusals)
            failed_topics |= {item.name for item in errors if isinstance(item, TopicItem)}
            unread += (change for change in some if change.item not in errors)
        if unread and stage not in _NO_READ_BACK_AFTER:
            missing, unseen = await _read_back(cluster, unread, target)
            left += naming(Left.NOT_READ_BACK, missing)
            if stage >= Stage.LATE_ACLS:
                denied, unseen = denied + len(unseen), []
            left += by_detail(Left.NOT_CONFIRMED, unseen)
            done, unread = done + len(unread) - len(missing) - len(unseen), []
    warnings = (entry(Warn.READ_BACK_DENIED, count=denied),) if denied else ()
    return Outcome(done=done, left=tuple(left), warnings=warnings)


async def _apply(cluster: Cluster, changes: Sequence[Change], target: Target, bar: ProgressBar) -> _Errors:
    def request_of(change: Change) -> tuple[type[Item], bool]:
        return type(change.item), isinstance(change.item, AclItem | TopicItem) and change.wanted is None

    requests: dict[tuple[type[Item], bool], list[Change]] = {}
    for change in changes:
        requests.setdefault(request_of(change), []).append(change)
    errors: _Errors = {}
    for alike in requests.values():
        errors |= await _send(cluster, alike, target)
        bar.advance(len(alike))
    return errors


async def _send(cluster: Cluster, changes: Sequence[Change], target: Target) -> _Errors:
    """They are of one type, and go the same way."""
    wanted: dict[Any, Any] = {change.item: change.wanted for change in changes}

    async def each(
        key: Callable[[Any], _K], send: Callable[[dict[_K, Any]], Awaitable[Mapping[Any, LogkeelError]]]
    ) -> _Errors:
        errors = await send({key(item): value for item, value in wanted.items()})
        return {item: errors[key(item)] for item in wanted if key(item) in errors}

    removing = changes[0].wanted is None
    match changes[0].item:
        case AclItem():
            send = alterations.delete_acls if removing else alterations.create_acls
            return await each(lambda item: item.acl, partial(send, cluster))
        case TopicItem() if removing:
            wanted = {item: target.served.info.topics[item.name].id for item in wanted}
            return await each(lambda item: item.name, partial(alterations.delete_topics, cluster))
        case TopicItem():
            wanted = {item: new_topic(definition) for item, definition in wanted.items()}
            return await each(lambda item: item.name, partial(alterations.create_topics, cluster))
        case PartitionCount():
            return await each(lambda item: item.name, partial(alterations.grow_topics, cluster))
        case Replicas():
            return await each(
                lambda x: Partition(x.name, x.partition), partial(alterations.reassign, cluster)
            )
        case Config():
            return await _by_owner(wanted, lambda x: x.resource, partial(alterations.set_configs, cluster))
        case Quota():
            return await _by_owner(wanted, lambda x: x.entity, partial(alterations.set_quotas, cluster))
        case Credential():
            return await _remove_credentials(cluster, list(wanted))
        case _:
            return await _set_features(cluster, changes)


async def _by_owner(
    wanted: Mapping[Any, Any],
    owner: Callable[[Any], Any],
    send: Callable[[dict[Any, dict[str, Any]]], Awaitable[Mapping[Any, LogkeelError]]],
) -> _Errors:
    """An owner's settings go together, as a keystore and its password must. If refused, then one by one."""
    groups: dict[Any, list[Any]] = {}
    for item in wanted:
        groups.setdefault(owner(item), []).append(item)
    refused = await send({key: {x.name: wanted[x] for x in items} for key, items in groups.items()})
    errors: _Errors = {item: error for key, error in refused.items() for item in groups[key]}
    doubted = [key for key, e in refused.items() if isinstance(e, RequestFailed) and len(groups[key]) > 1]
    for _ in range(2):  # one setting may be valid only beside another
        waiting = {key: [item for item in groups[key] if item in errors] for key in doubted}
        while singles := {key: rest.pop() for key, rest in waiting.items() if rest}:
            refused = await send({key: {item.name: wanted[item]} for key, item in singles.items()})
            for key, item in singles.items():
                if key in refused:
                    errors[item] = refused[key]
                else:
                    del errors[item]
    return errors


async def _remove_credentials(cluster: Cluster, items: Sequence[Credential]) -> _Errors:
    errors: _Errors = {}
    ordered = sorted(items, key=lambda item: item.key.mechanism)
    for mechanism, alike in groupby(ordered, key=lambda item: item.key.mechanism):
        users = {item.key.user: item for item in alike}
        refused = await alterations.delete_credentials(cluster, mechanism, users)
        errors |= {users[name]: error for name, error in refused.items()}
    return errors


async def _set_features(cluster: Cluster, changes: Sequence[Change]) -> _Errors:
    """The others depend on metadata.version, so it rises first and falls last."""

    def turn(change: Change) -> int:
        return 0 if change.item != Feature(METADATA_VERSION) else 1 if change.wanted < change.current else -1

    errors: _Errors = {}
    for change in sorted(changes, key=turn):
        if isinstance(item := change.item, Feature):
            down = change.wanted < change.current
            if error := await alterations.set_feature(cluster, item.name, change.wanted, down=down):
                errors[item] = error
    return errors


async def _read_back(
    cluster: Cluster, changes: Sequence[Change], target: Target
) -> tuple[list[Item], list[tuple[Item, str]]]:
    """What the brokers do not come to show, and what they no longer tell of."""
    partitions = sum(c.wanted.partitions for c in changes if isinstance(c.item, TopicItem) and c.wanted)
    give_up_at = monotonic() + _READ_BACK_SECONDS + partitions * _SECONDS_PER_PARTITION
    backoff = Backoff(limit=2)
    while True:
        try:
            now = await read_target(cluster, target.values.state, (change.item for change in changes))
        except SourceError as error:
            return [], [(change.item, str(error)) for change in changes]
        unseen = {c.item: reason for c in changes if (reason := now.why_unseen(c.item))}
        changes = [change for change in changes if change.item in unseen or not _shows(now, change)]
        missing = [change.item for change in changes if change.item not in unseen]
        if not missing or monotonic() > give_up_at:
            return missing, list(unseen.items())
        await asyncio.sleep(backoff.next_delay())


def _shows(now: Target, change: Change) -> bool:
    live, wanted = now.values[change.item], change.wanted
    if now.is_secret(change.item):
        return wanted is not None
    if not isinstance(change.item, TopicItem):
        return same(live, wanted)
    if wanted is None:
        return not same(live, change.current)
    return (
        live is not None
        and live.partitions == wanted.partitions
        and all(same(live.config.get(key), value) for key, value in wanted.config.items())
    )
