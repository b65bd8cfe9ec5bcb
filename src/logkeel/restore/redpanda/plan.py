"""What a restore of one Redpanda node consists of. No I/O.

Invariants:
- The files hold an unbroken history up to the cut: a log from offset 0, or a snapshot and the log after it.
- The kvstore is never newer than those files. It is the node's last one from before the cut; where there is
  none, or it relies on a snapshot that the backup lacks, it is rewound to the cut.
- Every node's restore of one cut holds the same committed batches, so any of them may win the election.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.ranges import Span
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.errors import BackupDamaged, MalformedData, UsageError
from logkeel.formats.redpanda.files import CONFIG_CACHE, KVSTORE_FOLDER, NODE_CONFIG, SNAPSHOT
from logkeel.formats.redpanda.kvstore import NodeIdentity, build_snapshot, load_kvstore
from logkeel.restore import entries
from logkeel.restore.entries import Stopped, entry
from logkeel.restore.redpanda.codes import WORDING, Edit, Refusal, Warn

_SUBJECT = re.compile(r"node-([0-9]{1,10})")


@dataclass(frozen=True, slots=True, kw_only=True)
class LogChoice:
    snapshot: Entry | None
    start: int
    """Of the segments. As on a running node, they may begin before the snapshot's end."""
    end: int

    @property
    def snapshot_end(self) -> int:
        return self.snapshot.name.position if self.snapshot else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeChoice:
    identity: NodeIdentity
    files: Mapping[str, bytes]
    """By their paths in the data directory."""
    captured_at: int
    """The log's committed end when they were captured."""
    rewound: bool
    cache_left_out: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class RedpandaPlan:
    log: LogChoice
    term: int
    time: int
    """Of the last command."""
    node: NodeChoice
    node_ids: tuple[int, ...]
    """Every node that the backup has a kvstore of."""
    backup_end: int
    lacking: tuple[entries.Entry, ...]
    """What is damaged in the backup, or absent from it."""

    @property
    def edits(self) -> list[entries.Entry]:
        left_out = self.backup_end - self.log.end
        edits = [entry(Edit.TAIL_LEFT_OUT, count=left_out)] if left_out else []
        if self.node.rewound:
            edits.append(entry(Edit.KVSTORE_REWOUND))
        if self.node.cache_left_out:
            edits.append(entry(Edit.CONFIG_CACHE_LEFT_OUT))
        return edits

    @property
    def warnings(self) -> list[entries.Entry]:
        warnings = [entry(Warn.EXPERIMENTAL), entry(Warn.RECORDS_NOT_RESTORED), *self.lacking]
        if len(self.node_ids) == 1:
            warnings.append(entry(Warn.ONLY_NODE))
        if NODE_CONFIG not in self.node.files:
            warnings.append(entry(Warn.NO_NODE_CONFIG))
        return warnings


def choose_log(catalog: Catalog, end: int) -> LogChoice:
    stored = catalog.covered.within(Span(partition=0, start=0, end=end))
    unbroken_from = stored[-1].start if stored and stored[-1].end == end else end
    snapshots = [each for each in catalog.snapshots if 0 < each.name.position <= end]
    base = snapshots[-1] if snapshots else None
    base_end = base.name.position if base else 0
    if end == 0 or unbroken_from > base_end:
        raise _unrestorable(catalog, end)
    previous = max((each.name.position for each in snapshots if each.name.position < base_end), default=0)
    return LogChoice(snapshot=base, start=max(unbroken_from, previous), end=end)


def node_ids_of(contexts: Sequence[Entry]) -> tuple[int, ...]:
    matches = (_SUBJECT.fullmatch(each.name.subject) for each in contexts)
    return tuple(sorted({int(match[1]) for match in matches if match}))


def choose_node_id(node_ids: Sequence[int], wanted: int | None) -> int:
    if not node_ids:
        raise Stopped(entry(Refusal.NO_KVSTORE), WORDING)
    if wanted is None and len(node_ids) == 1:
        return node_ids[0]
    listed = ", ".join(map(str, node_ids))
    if wanted is None:
        raise UsageError(f"the backup has nodes {listed}; choose one with --node-id")
    if wanted not in node_ids:
        raise UsageError(f"the backup has no kvstore of node {wanted}, only of {listed}")
    return wanted


def pair_node(context: Context, log: LogChoice) -> NodeChoice:
    prefix = f"{KVSTORE_FOLDER}/"
    own = {name.removeprefix(prefix): data for name, data in context.files.items() if name.startswith(prefix)}
    try:
        store, files = load_kvstore(own)
    except MalformedData as error:
        raise BackupDamaged(f"the stored kvstore of {context.subject} cannot be read: {error}") from None
    if store.node is None:
        raise BackupDamaged(f"the stored kvstore of {context.subject} names no node")
    configs = {name: context.files[name] for name in (NODE_CONFIG, CONFIG_CACHE) if name in context.files}
    later = context.position > log.end
    rewound = later or not store.fits(log.snapshot_end, log.end)
    if rewound:
        files = {SNAPSHOT: build_snapshot(store.rewound(log.end))}
    cache_left_out = later and CONFIG_CACHE in configs
    if cache_left_out:  # it may hold the very property that the restore is to undo, and Redpanda rebuilds it
        del configs[CONFIG_CACHE]
    return NodeChoice(
        identity=store.node,
        files={**{prefix + name: data for name, data in files.items()}, **configs},
        captured_at=context.position,
        rewound=rewound,
        cache_left_out=cache_left_out,
    )


def _unrestorable(catalog: Catalog, end: int) -> BackupDamaged | UsageError:
    windows = [
        str(window.end) if window.start == window.end else f"{max(window.start, 1)} to {window.end}"
        for window in catalog.windows[-10:]
    ]
    message = f"the backup cannot be restored to just before offset {end}: " + (
        f"--before-offset can be {', or '.join(windows)}" if windows else "it has no base to start from"
    )
    if catalog.damaged or catalog.missing() or not windows:
        return BackupDamaged(f"{message}. `logkeel verify` names what is damaged or missing")
    return UsageError(message)
