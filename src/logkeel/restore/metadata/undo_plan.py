"""What reverses the chosen changes. No I/O.

Invariants:
- An item's chosen changes count as one, from the value before the first to the value after the last.
- An item that has its old value is left alone, so a second run finds nothing to do.
- An item that has neither value is a conflict, and is overwritten only when that is forced.
- A topic that was created after the deletion of its namesake is never deleted or changed without an answer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from itertools import pairwise

from logkeel.live.settings import HIDDEN
from logkeel.metadata.records.versions import KRAFT_VERSION
from logkeel.metadata.state.cluster import REMOTE_STORAGE
from logkeel.restore.entries import Entry, entry
from logkeel.restore.metadata.codes import Left, Warn
from logkeel.restore.metadata.items import (
    Config,
    Credential,
    Definition,
    Feature,
    Item,
    PartitionCount,
    Replicas,
    Token,
    TopicItem,
    Value,
    Values,
    differing,
    same,
    topic_config,
)
from logkeel.restore.metadata.plan import (
    Change,
    Consent,
    Plan,
    Stage,
    admit,
    by_detail,
    endangers,
    feature_fixed,
    naming,
)
from logkeel.restore.metadata.steps import Step
from logkeel.restore.metadata.target import Target
from logkeel.restore.metadata.window import Window
from logkeel.restore.topics.profiles import BROKERS_OWN
from logkeel.restore.topics.settings import HOLDS

_STOP_COPYING = "remote.log.copy.disable"
_DELETION_SEEN_WITHIN = 30_000
"""In ms. A daemon that sees a topic go says when it was last up to date. A poll dates the deletion late."""


class Recreated(StrEnum):
    """What becomes of a topic that has taken a deleted one's name."""

    KEEP = auto()
    REPLACE = auto()


class Holding(Enum):
    """What the topic of a deleted one's name holds of that one's records."""

    NOTHING = auto()
    PART = auto()
    """An interrupted restore, and nothing else."""
    WHOLE = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoRequest:
    force: bool = False
    delete_topics: bool = False
    recreated: Mapping[str, Recreated] = field(default_factory=dict)
    consent: Consent = field(default_factory=Consent)


@dataclass(frozen=True, slots=True, kw_only=True)
class Deletion:
    name: str
    definition: Definition
    """Without the chosen changes to its configs."""
    offset: int
    timestamp: int
    secrets: tuple[str, ...] = ()
    """Further configs, whose values polling did not see."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BackedUp:
    """The records of a deleted topic."""

    timeline: int
    synced_at: int
    """The last time at which the backup is known to have had them all."""
    any_records: bool = True
    holding: Holding = Holding.NOTHING
    obstacle: str | None = None
    """Why they cannot be written."""
    lifted: Mapping[str, str] = field(default_factory=dict)
    """The settings with which the restore keeps Kafka from deleting them at once."""


def deletions(window: Window) -> list[Deletion]:
    found = []
    by_item = _by_item(window.chosen)
    configs: dict[str | None, list[tuple[Config, Sequence[Step]]]] = {}
    for item, steps in by_item.items():
        if isinstance(item, Config):
            configs.setdefault(item.topic, []).append((item, steps))
    for item, (first, *_) in by_item.items():
        if isinstance(item, TopicItem) and first.before is not None:
            config = dict(first.before.config)
            for setting, made in configs.get(item.name, ()):
                own = [step for step in made if step.topic_id == first.before.id]
                if own and same(own[-1].after, config.get(setting.name)):
                    config[setting.name] = own[0].before
            known = {key: value for key, value in config.items() if value not in (None, HIDDEN)}
            found.append(
                Deletion(
                    name=item.name,
                    definition=replace(first.before, config=known),
                    offset=first.offset,
                    timestamp=first.timestamp,
                    secrets=tuple(key for key, value in config.items() if value == HIDDEN),
                )
            )
    return found


def plan_undo(
    window: Window, target: Target, request: UndoRequest, records: Mapping[str, BackedUp] | None = None
) -> Plan:
    """`records` has the deleted topics that are backed up."""
    draft = _Draft(window, target, request)
    by_item = _by_item(window.chosen)
    for deletion in deletions(window):
        draft.bring_back(deletion, (records or {}).get(deletion.name))
    for item, steps in by_item.items():
        if isinstance(item, TopicItem) and steps[0].before is None:
            draft.take_away(item, steps)
    tiered = {item.topic for item, steps in by_item.items() if _turned_on_tiering(item, steps)}
    for item, steps in by_item.items():
        if isinstance(item, TopicItem) or item.topic in draft.decided:
            continue
        if not (isinstance(item, Config) and item.name == _STOP_COPYING and item.topic in tiered):
            draft.reverse(item, steps)
    # Changes that cancel out were not compared with the cluster, which may have had the accident again.
    compared = {item for item, steps in by_item.items() if not same(steps[0].before, steps[-1].after)}
    draft.notice_unrecorded({*compared, *(topic_config(name, _STOP_COPYING) for name in tiered if name)})
    draft.notice_seen_later()
    plan = admit(draft.plan(), target, request.consent, filled=draft.filled)
    return replace(plan, warnings=(*plan.warnings, *_remarks(plan.changes, target)))


class _Draft:
    def __init__(self, window: Window, target: Target, request: UndoRequest) -> None:
        self.decided: set[str] = set()
        """The topics whose configs and partitions go with the topic itself."""
        self.filled: set[str] = set()
        self._window, self._target, self._request = window, target, request
        self._touched = {
            step.topic_id for step in window.others if not (step.founding or isinstance(step.item, TopicItem))
        }
        self._changes: list[Change] = []
        self._left = list(window.unknown)
        self._warnings: list[Entry] = []
        self._unseen: list[tuple[Item, str]] = []
        self._settled = 0
        self._returned: dict[str | None, Definition] = {}
        """The deleted topics that are back already, as they are wanted."""

    def plan(self) -> Plan:
        return Plan(
            changes=tuple(self._changes),
            left=(*self._left, *by_detail(Left.UNSEEN, self._unseen)),
            warnings=tuple(self._warnings),
            settled=self._settled,
        )

    def bring_back(self, deletion: Deletion, records: BackedUp | None) -> None:
        name, wanted, item = deletion.name, deletion.definition, TopicItem(deletion.name)
        self.decided.add(name)
        live = self._target.values[item]
        for key in deletion.secrets:
            if live and key in live.config:
                live = replace(live, config={k: value for k, value in live.config.items() if k != key})
            else:
                self._left.append(entry(Left.VALUE_UNKNOWN, subject=str(topic_config(name, key))))
        if name in BROKERS_OWN:
            self._left.append(entry(Left.INTERNAL_TOPIC_DELETED, topic=name, detail=BROKERS_OWN[name]))
        elif not self._sees(item) or not self._sees(topic_config(name, ""), item):
            return
        elif same(live, wanted):
            self._settled += 1
        elif live is None:
            self._create(deletion, records, None)
        elif records and records.holding is Holding.WHOLE:
            self._settled += 1
            self._returned[name] = wanted
            again = self._changed_again(deletion, live)
            self._reconfigure(
                deletion, live, lambda key: key in again or live.config.get(key, "") == HOLDS.get(key)
            )
        elif records and records.holding is Holding.PART:
            self._create(deletion, records, None)
        elif not (records and records.any_records) and _alike(live, wanted):
            self._settled += 1
            self._mourn(deletion, records)
        else:
            self._meet_namesake(deletion, records, live)

    def _changed_again(self, deletion: Deletion, live: Definition) -> set[str]:
        """The configs that chosen changes have moved from their old values since the topic came back."""
        own = (step for step in self._window.chosen if step.topic_id == live.id)
        return {
            item.name
            for item, steps in _by_item(own).items()
            if isinstance(item, Config)
            and same(steps[-1].after, live.config.get(item.name))
            and any(same(step.before, deletion.definition.config.get(item.name)) for step in steps)
        }

    def _meet_namesake(self, deletion: Deletion, records: BackedUp | None, live: Definition) -> None:
        name, wanted, item = deletion.name, deletion.definition, TopicItem(deletion.name)
        match self._request.recreated.get(name):
            case Recreated.REPLACE:
                self._create(deletion, records, live)
            case Recreated.KEEP if records and records.holding is Holding.NOTHING and not records.obstacle:
                self._create(deletion, records, None)
            case Recreated.KEEP:
                self._reconfigure(deletion, live, lambda _: True)
                if live.partitions < wanted.partitions:
                    self._add(PartitionCount(name), live.partitions, wanted.partitions, (deletion.offset,))
                elif live.partitions > wanted.partitions:
                    self._too_many(name, live.partitions, wanted.partitions)
                self._mourn(deletion, records)
            case _:
                before, current = item.spoken(wanted), item.spoken(live)
                self._left.append(entry(Left.TOPIC_RECREATED, topic=name, before=before, current=current))

    def _create(self, deletion: Deletion, records: BackedUp | None, replaced: Definition | None) -> None:
        name, offsets = deletion.name, (deletion.offset,)
        if records and records.obstacle:  # an empty topic would be written to, and be in the way
            self._mourn(deletion, records)
            return
        if replaced:
            self._add(TopicItem(name), replaced, None, offsets)
        self._add(TopicItem(name), None, deletion.definition, offsets)
        if records and deletion.timestamp - records.synced_at > _DELETION_SEEN_WITHIN:
            self._left.append(entry(Left.RECORDS_END_EARLY, topic=name, timestamp=records.synced_at))
        again = [x for x in self._window.chosen if x.item == TopicItem(name) and x.after is None][1:]
        if again:
            self._warnings.append(entry(Warn.DELETED_AGAIN, topic=name, offset=again[-1].offset))
        if records and records.any_records:
            self.filled.add(name)
            for key, value in records.lifted.items():
                self._add(topic_config(name, key), value, deletion.definition.config.get(key), offsets)
        else:
            self._mourn(deletion, records)

    def _mourn(self, deletion: Deletion, records: BackedUp | None) -> None:
        if records is None:
            self._left.append(entry(Left.RECORDS_LOST, topic=deletion.name))
        elif records.any_records:
            detail = records.obstacle or "the topic of that name holds others"
            self._left.append(
                entry(
                    Left.RECORDS_NOT_RESTORED, topic=deletion.name, timeline=records.timeline, detail=detail
                )
            )

    def _reconfigure(self, deletion: Deletion, live: Definition, takes: Callable[[str], bool]) -> None:
        wanted = deletion.definition.config
        for key in sorted({*live.config, *wanted}):
            if takes(key) and not same(live.config.get(key), wanted.get(key)):
                item = topic_config(deletion.name, key)
                self._add(item, live.config.get(key), wanted.get(key), (deletion.offset,))

    def take_away(self, item: TopicItem, steps: Sequence[Step]) -> None:
        made, live = steps[-1].after, self._target.values[item]
        if made is None:
            self.decided.add(item.name)
            self._warnings.append(entry(Warn.CAME_AND_WENT, topic=item.name, offset=steps[-1].offset))
        elif item.name in BROKERS_OWN or not self._sees(item):  # brokers create theirs at the first use
            return
        elif not same(live, made):
            self.decided.add(item.name)
            self._settled += 1
        elif not self._request.delete_topics:
            self._left.append(entry(Left.WOULD_DELETE_TOPIC, topic=item.name))
        elif made.id in self._touched and not self._request.force:
            self._conflict(item, steps, "present", live)
        else:
            self.decided.add(item.name)
            self._add(item, live, None, _offsets(steps))

    def reverse(self, item: Item, steps: Sequence[Step]) -> None:
        before, after = steps[0].before, steps[-1].after
        if same(before, after) or (isinstance(item, Token) and _is_routine(steps)) or not self._sees(item):
            return
        values = self._target.values
        live = values[item]
        if item.topic is not None and (
            item.topic not in values.state.topic_ids or (isinstance(item, Replicas) and live is None)
        ):
            self._left.append(entry(Left.TOPIC_GONE, subject=str(item)))
        elif same(live, before) or (isinstance(item, Credential) and after is None and live is not None):
            self._settled += 1
        elif isinstance(item, PartitionCount):
            self._too_many(item.name, live, before)
        elif isinstance(item, Credential) and before is not None:
            self._left.append(entry(Left.PASSWORD_NEEDED, subject=str(item)))
        elif isinstance(item, Token):
            self._left.append(entry(Left.TOKEN_REMOVED if before else Left.TOKEN_ISSUED, subject=str(item)))
        elif item == Feature(KRAFT_VERSION):
            self._left.append(feature_fixed(item, live, before, "Kafka never lowers it"))
        elif not (self._request.force or (same(live, after) and _unbroken(steps))):
            self._conflict(item, steps, item.spoken(after), live)
        elif item.topic is not None and _turned_on_tiering(item, steps):
            self._stop_copying(item.topic, steps)
        else:
            self._add(item, live, before, _offsets(steps))

    def _stop_copying(self, topic: str, steps: Sequence[Step]) -> None:
        item = topic_config(topic, _STOP_COPYING)
        self._warnings.append(entry(Warn.TIERING_STAYS, topic=topic))
        if _is_on(live := self._target.values[item]):
            self._settled += 1
        else:
            self._add(item, live, "true", _offsets(steps))

    def notice_unrecorded(self, compared: set[Item]) -> None:
        """The accident may be seconds old, or the daemon may be down."""
        choice, latest, live = self._window.choice, self._window.latest, self._target.values
        if choice.since is None or (choice.until is not None and choice.until < self._window.ends_at):
            return
        named = choice.selector.among({*latest.topic_ids, *live.state.topic_ids})
        ignored = {*self.decided, *BROKERS_OWN}
        planned = {change.item for change in self._changes}

        def is_open(item: Item) -> bool:
            if isinstance(item, Config) and (wanted := self._returned.get(item.topic)):
                return item not in planned and not same(live[item], wanted.config.get(item.name))
            return item not in compared and item.topic not in ignored

        self._left += naming(
            Left.BACKUP_BEHIND, (x for x in differing(Values(latest), live) if is_open(x) and named(x))
        )

    def notice_seen_later(self) -> None:
        """After a pause of the daemon, a poll dates a change long after it was made."""
        if not (steps := self._window.seen_later):
            return
        said, code = (
            (self._warnings, Warn.MORE_SEEN_LATER)
            if self._window.chosen
            else (self._left, Left.ONLY_SEEN_LATER)
        )
        said += naming(
            code,
            _by_item(step for step in steps if not step.founding),
            timestamp=steps[0].timestamp,
            first_offset=steps[0].offset,
            last_offset=steps[-1].offset,
        )

    def _sees(self, item: Item, reported_as: Item | None = None) -> bool:
        if reason := self._target.why_unseen(item):
            self._unseen.append((reported_as or item, reason))
        return reason is None

    def _add(self, item: Item, current: Value, wanted: Value, offsets: tuple[int, ...]) -> None:
        self._changes.append(Change(item=item, current=current, wanted=wanted, offsets=offsets))

    def _too_many(self, topic: str, current: int, wanted: int) -> None:
        self._left.append(entry(Left.TOO_MANY_PARTITIONS, topic=topic, current=current, wanted=wanted))

    def _conflict(self, item: Item, steps: Sequence[Step], after: str, live: Value) -> None:
        self._left.append(
            entry(
                Left.CONFLICT,
                subject=str(item),
                offsets=_offsets(steps),
                before=item.spoken(steps[0].before),
                after=after,
                current=item.spoken(live),
            )
        )


def _remarks(changes: Sequence[Change], target: Target) -> list[Entry]:
    losing = (each.item for each in changes if each.stage is Stage.URGENT and endangers(each, target))
    moved = [c for c in changes if isinstance(c.item, Replicas) and set(c.wanted) != set(c.current)]
    return [
        *naming(Warn.RECORDS_MAY_BE_GONE, losing),
        *naming(Warn.SECRETS_UNCHECKED, (each.item for each in changes if target.is_secret(each.item))),
        *([entry(Warn.DATA_MOVES, count=len(moved))] if moved else []),
    ]


def _by_item(steps: Iterable[Step]) -> dict[Item, list[Step]]:
    grouped: dict[Item, list[Step]] = {}
    for step in steps:
        grouped.setdefault(step.item, []).append(step)
    return grouped


def _offsets(steps: Iterable[Step]) -> tuple[int, ...]:
    return tuple(step.offset for step in steps)


def _unbroken(steps: Sequence[Step]) -> bool:
    """No change that was not chosen lies between these."""
    return all(same(earlier.after, later.before) for earlier, later in pairwise(steps))


def _alike(live: Definition, wanted: Definition) -> bool:
    keys = {*live.config, *wanted.config}
    return live.partitions == wanted.partitions and all(
        same(live.config.get(key), wanted.config.get(key)) for key in keys
    )


def _is_routine(steps: Sequence[Step]) -> bool:
    """A token was renewed, or swept away once it had expired."""
    last = steps[-1]
    return steps[0].before is not None and (last.after is not None or last.before <= last.timestamp)


def _is_on(text: str | None) -> bool:
    return (text or "").strip().lower() == "true"


def _turned_on_tiering(item: Item, steps: Sequence[Step]) -> bool:
    is_switch = isinstance(item, Config) and item.name == REMOTE_STORAGE
    return is_switch and _is_on(steps[-1].after) and not _is_on(steps[0].before)
