"""The promises, checked against the bucket's bytes and the model's truth, with no use of the catalog."""

from collections import Counter, defaultdict

from logkeel.archive.objects.envelope import unseal
from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.journal import JOURNALS
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import FORMAT_MARKER
from logkeel.archive.objects.ranges import reached
from logkeel.archive.objects.timeline_file import decode_timeline
from logkeel.archive.rules.prune_plan import BEHIND_SNAPSHOT
from tests.simulation.cluster import BATCH, now_ms
from tests.support.builders import second_reader


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


class Stored:
    """What one timeline's folder holds."""

    def __init__(self):
        self.starts = {}
        self.history = None
        self.copies = defaultdict(Counter)
        """By partition and offset of a batch: how many objects hold it with so many records."""
        self.gaps = {}
        self.snapshots = {}
        self.folded = False
        self.rotted = set()
        """Batches whose copy the simulation has damaged. They may be lacking until a repair."""
        self.synced = {}
        self.claimed = {}
        """The furthest offsets that any daemon has called durable."""

    def pruned(self, partition):
        spans = (span for kind, spans in self.gaps.values() if kind is GapKind.PRUNED for span in spans)
        return max((span.end for span in spans if span.partition == partition), default=0)

    def records(self, partition, start):
        return max((records for records, count in self.copies[partition, start].items() if count), default=0)

    def has_rotted(self, span):
        return (span.partition, span.start) in self.rotted

    def excuses(self, partition, start):
        if (partition, start) in self.rotted:
            return True
        spans = (span for _, spans in self.gaps.values() for span in spans)
        return start < self.starts.get(partition, 0) or any(
            span.partition == partition and span.start <= start < span.end for span in spans
        )


class StoredJournal:
    def __init__(self, rank, members):
        self.rank, self.members = rank, members
        self.sound = True
        self.counted = []
        """The members that count as stored."""


class BucketOracle:
    """Hands each write and deletion to the oracle of the log that it concerns."""

    def __init__(self, bucket):
        self.logs = {}
        self.failure = None
        self._bucket = bucket
        self.spoil = lambda: False
        """Whether the next merged segment is stored with a flipped bit."""
        self.merged_keys = set()
        """Only consolidation reads back what it writes, so only its segments may be spoilt."""
        self.seen = Counter()
        self._written = {}
        self._journals = {}
        self._damaged_members = set()
        bucket.on_put, bucket.on_delete = self.guard(self._on_put), self.guard(self._on_delete)

    def guard(self, check):
        """Daemons survive any exception, so a violation is kept for the loop to raise."""

        def guarded(*arguments):
            try:
                return check(*arguments)
            except Violation as violation:
                self.failure = self.failure or violation
                return b""

        return guarded

    def _on_put(self, key, data):
        require(self._written.setdefault(key, data) == data, f"{key} was used for two contents")
        if key in self._bucket.objects:
            return self._bucket.objects[key]
        if key.startswith(JOURNALS):
            return self._on_put_journal(key, data)
        if key in self._damaged_members:
            return data  # it is set aside as it was found
        if self._of(key).on_put(key, data, spoilt=key in self.merged_keys and self.spoil()):
            return data
        return flipped(data, len(data) - 40)

    def _on_put_journal(self, key, data):
        """A journal that another replaces counts as deleted, for no reader looks at it."""
        members, rank = second_reader.journal_members(data), second_reader.journal_rank(key)
        self._journals[key] = StoredJournal(rank, members)
        self.seen["rounds" if not rank.generation else "journal merges" if members else "drains"] += 1
        if any(other.sound and other.rank.replaces(rank) for other in self._journals.values()):
            for member, part in members.items():  # it comes late, and must bring nothing new
                if member not in self._damaged_members:
                    self._of(member).on_put(member, part)
                    self._of(member).on_delete(member)
            return data
        spoilt = None
        if rank.generation and self.spoil():
            spoilt = next(reversed(members), key)
            self._journals[key].sound = False
            self._damaged_members.add(spoilt)
            # Its last member, or else its index.
            data = flipped(data, len(data) - 40 if members else 12)
        for member, part in members.items():
            marker = member.partition("parts/")[0] + FORMAT_MARKER
            require(marker in self._bucket.objects, f"a reader of format 1 would miss {member}")
            if member != spoilt:
                self._of(member).on_put(member, part)
                self._journals[key].counted.append(member)
        for other in self._journals.values() if not spoilt else ():
            if rank.replaces(other.rank):
                self._discount(other)
        return data

    def _on_delete(self, key):
        if key.startswith(JOURNALS):
            self._discount(self._journals.pop(key))
        elif key not in self._damaged_members:
            self._of(key).on_delete(key)

    def _discount(self, journal):
        while journal.counted:
            member = journal.counted.pop()
            self._of(member).on_delete(member)

    def rot(self, chance):
        """Damage a member of a round, which may well be the only copy. Says whether there was one."""
        rounds = [key for key, each in self._journals.items() if each.counted and not each.rank.generation]
        if not rounds:
            return False
        journal = self._journals[key := chance.choice(rounds)]
        member = journal.counted.pop(chance.randrange(len(journal.counted)))
        data, part = self._bucket.objects[key], journal.members[member]
        self._bucket.objects[key] = flipped(data, data.index(part) + len(part) - 40)
        journal.sound = False
        self._damaged_members.add(member)
        self._of(member).on_rot(member)
        return True

    def is_damaged(self, key):
        """What the source has dropped cannot be repaired, and its damaged copy then stays."""
        return key in self._damaged_members

    def journals_below_floor(self, log, number):
        """Those with a member that retention has given up."""
        oracle = self.logs[log]
        return [
            journal
            for journal in self._journals.values()
            if any(
                oracle.is_given_up(member, number)
                for member in journal.counted
                if member.startswith(f"{log}/")
            )
        ]

    def require_gone(self, journals):
        require(
            not any(each is other for each in journals for other in self._journals.values()),
            "a purge left a journal",
        )

    def journals_left(self, *, allow_delete):
        """One that should be gone by now, in a cluster that has long been quiet."""
        left = (key for key, each in self._journals.items() if allow_delete or each.counted)
        return next(left, None)

    def _of(self, key):
        return next(oracle for log, oracle in self.logs.items() if key.startswith(f"{log}/"))


class LogOracle:
    def __init__(self, cluster, keep):
        self.keep, self.clock_was_slow, self.rotten = keep, False, False
        self._cluster = cluster
        self.timelines = defaultdict(Stored)
        self._batches = {}

    def on_put(self, key, data, *, spoilt=False):
        """Says whether the object is to be stored as it came. Only a copy is ever spoilt."""
        if key.endswith("timeline.json"):
            info = decode_timeline(data)
            self.timelines[info.number].starts = info.starts
            return True
        if key.endswith(FORMAT_MARKER):
            return True
        contents = unseal(data, Keyring())
        header, stored = contents.header, self.timelines[contents.header.timeline]
        if header.gap:
            stored.gaps[key] = (header.gap.kind, header.partitions)
            self._check_gap(stored, header)
        elif header.snapshot:
            stored.snapshots[key] = header.snapshot.ends
            self._claim_history(stored, int(contents.runs[0].data.split()[1]), key)
        elif not header.context:
            batches = []
            for run in contents.runs:
                found = list(BATCH.iter_unpack(run.data))
                for *_, history in found:
                    self._claim_history(stored, history, key)
                truth = (
                    self._cluster.histories[found[0][4]].between(run.partition, run.start, run.end)
                    if found
                    else []
                )
                require(bool(found) == bool(run.width), f"{key} names offsets that it does not hold")
                require([b[:2] for b in found] == [(b.start, b.end) for b in truth], f"{key} is not the log")
                require(all(run.epoch_at(b.start) == b.epoch for b in truth), f"{key} has wrong epochs")
                batches += [(run.partition, start, records) for start, _, records, _, _ in found]
            copied = all(stored.records(partition, start) >= records for partition, start, records in batches)
            if copied and spoilt:
                return False
            self._batches[key] = (stored, batches)
            for partition, start, records in batches:
                stored.copies[partition, start][records] += 1
        return True

    def is_given_up(self, key, number):
        stored, batches = self._batches[key]
        return stored is self.timelines[number] and all(start < stored.pruned(p) for p, start, _ in batches)

    def on_rot(self, key):
        self.rotten = True
        stored, batches = self._batches.pop(key)
        for partition, start, records in batches:
            stored.copies[partition, start][records] -= 1
            stored.rotted.add((partition, start))

    def on_delete(self, key):
        require(not key.endswith(FORMAT_MARKER), f"{key} was deleted")
        require(not key.endswith("timeline.json"), f"{key} was deleted")
        stored, batches = self._batches.pop(key, (None, []))
        for partition, start, records in batches:
            stored.copies[partition, start][records] -= 1
            kept = stored.records(partition, start) >= records or start < stored.pruned(partition)
            # One merge may copy a member just before it rots, and lose to another that read it just after.
            kept = kept or (partition, start) in stored.rotted
            require(kept, f"deleting {key} lost offset {start} of partition {partition}")
        for stored in self.timelines.values():
            if stored.snapshots.pop(key, None) is not None or stored.gaps.pop(key, None):
                self.require_restorable(stored, {})

    def _check_gap(self, stored, header):
        if header.gap.kind is GapKind.PRUNED:
            self._check_window(stored, header)
            self.require_restorable(stored, {})
            return
        # A repair that meets compaction records where it read, and that earlier moments are in doubt.
        for span in (span for span in header.partitions if span.width or not stored.rotted):
            dropped = max(history.dropped.get(span.partition, 0) for history in self._cluster.histories)
            require(span.end <= dropped, f"{header.key} gives up offsets that no node had dropped")

    def _check_window(self, stored, header):
        history = self._cluster.histories[stored.history]
        if header.gap.detail == BEHIND_SNAPSHOT:
            stored.folded = True
        # A topic's age is its capture time, which a writer's slow clock can falsify.
        if history.controller or not self.clock_was_slow:
            for span in header.partitions:
                for batch in history.between(span.partition, stored.starts.get(span.partition, 0), span.end):
                    old = batch.timestamp <= now_ms() - self.keep * 1000
                    gone = not stored.records(span.partition, batch.start)
                    require(old or gone, f"{header.key} gives up offset {batch.start}, inside the window")

    def _claim_history(self, stored, history, key):
        stored.history = history if stored.history is None else stored.history
        require(
            stored.history == history, f"{key} puts history {history} in the timeline of {stored.history}"
        )

    def note_durable(self, number, history, before, durable):
        """A daemon has just reported everything below `durable` as durable."""
        stored = self.timelines[number]
        if any(end > stored.starts.get(partition, 0) for partition, end in durable.items()):
            self._claim_history(stored, history.number, f"a durable offset in timeline {number}")
            stored.claimed = {p: max(durable.get(p, 0), stored.claimed.get(p, 0)) for p in history.batches}
            self.require_restorable(stored, before)

    def require_restorable(self, stored, since):
        if not stored.claimed:
            return
        history = self._cluster.histories[stored.history]
        for partition, end in stored.claimed.items():
            for batch in history.between(partition, since.get(partition, 0), end):
                safe = stored.records(partition, batch.start) or stored.excuses(partition, batch.start)
                require(safe, f"offset {batch.start} of partition {partition} was called durable, and is not")
        if stored.folded and not history.controller:
            floor = {partition: stored.pruned(partition) for partition in history.batches}
            based = any(reached(ends, floor) for ends in stored.snapshots.values())
            require(based, f"no snapshot at or after {floor}: the topic's old keys are lost")
        if history.controller and (stored.gaps or stored.starts[0]):
            base = max(stored.starts[0], stored.pruned(0))
            for batch in history.between(0, base, stored.claimed[0]):
                base = base if stored.records(0, batch.start) else batch.end
            # What was read from a history is flushed even if it ends before its first snapshot can be read.
            orphaned = history is not self._cluster.history and base == stored.starts[0] and not stored.gaps
            based = not base or orphaned or any(ends[0] >= base for ends in stored.snapshots.values())
            require(based, f"no snapshot at or after {base}: what was called durable cannot be restored")

    def note_synced(self, number, history, moment):
        """A daemon has just said that all changes committed before `moment` are durable."""
        stored = self.timelines[number]
        for partition in history.batches:
            for batch in history.between(partition, stored.synced.get(partition, 0), history.ends[partition]):
                if not batch.noop and batch.timestamp < int(moment * 1000):
                    stored.synced[partition] = batch.end
                    safe = stored.records(partition, batch.start) or stored.excuses(partition, batch.start)
                    require(safe, f"in sync as of {moment}, without offset {batch.start} of {partition}")
