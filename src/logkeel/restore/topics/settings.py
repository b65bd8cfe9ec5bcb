"""The config of a restored topic, while it is written and afterwards. No I/O.

Invariants:
- A topic is created with its final `cleanup.policy`, since some clusters never let that change.
- Until the records have been read back, nothing deletes, compacts, rewrites or rejects them, as far as the
  cluster lets itself be told so.
- Afterwards the topic has the backup's config, with three exceptions, each named in the plan: what its
  system requires, retention that would delete the restored records, and what this cluster cannot honour.
- What the operator chose is never overruled.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from logkeel.formats.topics.context import TopicContext
from logkeel.kafka.brokers.topic_admin import TopicConfig
from logkeel.restore.entries import Entry, entry
from logkeel.restore.topics.codes import Edit, Warn
from logkeel.restore.topics.origin import Survey
from logkeel.restore.topics.profiles import Profile

MAX_MESSAGE_BYTES = "max.message.bytes"
TIMESTAMP_TYPE = "message.timestamp.type"
_POLICY = "cleanup.policy"

_AS_GOOD_AS_UNLIMITED = 9 * 10**12
"""Redpanda's limits on durations stop just above this."""
_UNLIMITED = str(2**63 - 1)
_NO_RETENTION = {"retention.ms": "-1", "retention.bytes": "-1"}
UNCOMPACTED = {_POLICY: "delete", **_NO_RETENTION}
"""A compacted topic refuses keyless records and DeleteRecords. It has this config while it needs either."""
_NO_COMPACTION = {
    "min.compaction.lag.ms": str(_AS_GOOD_AS_UNLIMITED),
    "max.compaction.lag.ms": str(_AS_GOOD_AS_UNLIMITED),  # it may not be the lower of the two
}
_AS_SENT = {
    TIMESTAMP_TYPE: "CreateTime",
    "compression.type": "producer",
    "message.timestamp.before.max.ms": _UNLIMITED,
    "message.timestamp.after.max.ms": _UNLIMITED,
    "message.timestamp.difference.max.ms": _UNLIMITED,
}
HOLDS = UNCOMPACTED | _NO_COMPACTION | _AS_SENT
"""What a restore may set for its own duration."""
_ON_EVERY_CLUSTER = (_POLICY, *_NO_RETENTION, TIMESTAMP_TYPE)
_INHERITED = (*_ON_EVERY_CLUSTER, "delete.retention.ms", MAX_MESSAGE_BYTES)
"""Where the source took these from its brokers, the topic gets them unless this cluster's are the same."""
_NAME_OLD_BROKERS = ("leader.replication.throttled.replicas", "follower.replication.throttled.replicas")
_RETENTION_MARGIN = 3_600_000
_HAZARD_CODES = {
    "retention.ms": (Edit.RETENTION_TIME_LIFTED, Warn.RETENTION_TIME_SHORT),
    "retention.bytes": (Edit.RETENTION_SIZE_LIFTED, Warn.RETENTION_SIZE_SMALL),
    "min.insync.replicas": (Edit.MIN_ISR_LOWERED, Warn.MIN_ISR_HIGH),
}
"""For when it is changed, and for when the operator has chosen it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfigPlan:
    final: Mapping[str, str]
    """All the topic's own settings once the restore is done."""
    holds: Mapping[str, str]
    """What differs until then."""
    defaults: Mapping[str, str]
    edits: tuple[Entry, ...]
    warnings: tuple[Entry, ...]

    @property
    def during(self) -> dict[str, str]:
        return {**self.final, **self.holds}

    @property
    def at_creation(self) -> dict[str, str]:
        return {**self.final, **{key: value for key, value in self.holds.items() if key != _POLICY}}

    @property
    def effective(self) -> dict[str, str]:
        """Once the restore is done."""
        return {**self.defaults, **self.final}

    def number(self, key: str, fallback: int) -> int:
        found = _number({**self.defaults, **self.during}.get(key))
        return fallback if found is None else found


def is_compacted(config: Mapping[str, str]) -> bool:
    return "compact" in config.get(_POLICY, "")


def plan_config(
    *,
    context: TopicContext | None,
    profile: Profile,
    chosen: Mapping[str, str],
    current: TopicConfig,
    rejected: Collection[str],
    survey: Survey,
    replication_factor: int | None,
    now: int,
) -> ConfigPlan:
    """`rejected` are keys of the backup that this cluster does not take."""
    # A hold that an interrupted restore left behind is not the operator's setting. But one on retention is
    # not lifted in favour of a default that is unknown.
    final = {
        key: value
        for key, value in current.overrides.items()
        if HOLDS.get(key) != value or (key.startswith("retention.") and key not in current.defaults)
    }
    if context:
        for key in (key for key in _INHERITED if key in context.effective):
            final[key] = context.effective[key]
            if final[key] == current.defaults.get(key):
                del final[key]
        final |= {key: value for key, value in context.overrides.items() if key not in _NAME_OLD_BROKERS}
    final = {key: value for key, value in final.items() if key not in rejected}
    edits, warnings = [], []
    for key, value in profile.config.items():
        if final.get(key, value) != value and key not in chosen:
            edits.append(
                entry(Edit.SETTING_REQUIRED, key=key, value=value, old=final[key], system=profile.system)
            )
        elif chosen.get(key, value) != value:
            warnings.append(
                entry(Warn.SETTING_OVERRULED, key=key, value=chosen[key], needed=value, system=profile.system)
            )
    final |= {**profile.config, **chosen}
    _keep_spelling_of_policy(final, current)

    effective = {**current.defaults, **final}
    for key, value in _unsafe_settings(effective, survey, replication_factor, now).items():
        edit, warning = _HAZARD_CODES[key]
        if key in chosen:
            warnings.append(entry(warning, key=key, value=effective[key]))
        else:
            final[key] = value
            edits.append(entry(edit, key=key, value=value, old=effective[key]))
    holds = _holds({**current.defaults, **final}, current.overrides)
    return ConfigPlan(
        final=final, holds=holds, defaults=current.defaults, edits=tuple(edits), warnings=tuple(warnings)
    )


def _keep_spelling_of_policy(final: dict[str, str], current: TopicConfig) -> None:
    """To set or remove the topic's own policy counts as changing it, even where it comes to the same."""

    def parts(config: Mapping[str, str]) -> set[str]:
        return {part.strip() for part in {**current.defaults, **config}.get(_POLICY, "").split(",")}

    if _POLICY in current.overrides and parts(final) == parts(current.overrides):
        final[_POLICY] = current.overrides[_POLICY]


def _unsafe_settings(
    effective: Mapping[str, str], survey: Survey, replication_factor: int | None, now: int
) -> dict[str, str]:
    """Each setting that would undo the restore, with a safe value."""
    unsafe = {}
    if "delete" in effective.get("cleanup.policy", "delete") and survey.oldest_timestamp is not None:
        age, size = _number(effective.get("retention.ms")), _number(effective.get("retention.bytes"))
        # Kafka ages records by their own timestamps, and those without one from the time of writing.
        if age is not None and 0 <= age < now - min(survey.oldest_timestamp, now) + _RETENTION_MARGIN:
            unsafe["retention.ms"] = "-1"
        if size is not None and 0 <= size < max(survey.sizes.values(), default=0):
            unsafe["retention.bytes"] = "-1"
    if replication_factor and (_number(effective.get("min.insync.replicas")) or 1) > replication_factor:
        unsafe["min.insync.replicas"] = str(replication_factor)
    return unsafe


def _holds(effective: Mapping[str, str], overridden: Collection[str]) -> dict[str, str]:
    deletes = "delete" in effective.get(_POLICY, "delete")
    wanted = (
        (_NO_RETENTION if deletes else {}) | (_NO_COMPACTION if is_compacted(effective) else {}) | _AS_SENT
    )
    holds = {}
    for key, safe in wanted.items():
        value = effective.get(key)
        if value is None:  # the cluster's default is unknown, or it has no such setting
            needed = key in (*_ON_EVERY_CLUSTER, "min.compaction.lag.ms") or key in overridden
        elif safe == _UNLIMITED or key in _NO_COMPACTION:
            needed = (_number(value) or 0) < _AS_GOOD_AS_UNLIMITED
        else:
            needed = value != safe
        if needed:
            holds[key] = safe
    return holds


def changes_to(wanted: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str | None]:
    """What turns a topic's own settings into `wanted`. None removes one."""
    return {key: wanted.get(key) for key in {**overrides, **wanted} if wanted.get(key) != overrides.get(key)}


def _number(text: str | None) -> int | None:
    try:
        return int(text or "")
    except ValueError:
        return None
