"""The latest cut at which every transaction is whole or absent. No I/O.

A transaction is *in* if one of its commit markers is below the cut. Invariants of the result:
- All the data of a transaction that is in lies below the cut, and a marker has proved each share complete.
  Where that marker is past the cut, the restore appends one.
- Its producer's earlier transactions are in.
- Each offset that it commits is within its partition's cut, and every committed transaction that began
  below that offset is in.
- A position that was committed outside a transaction names no outputs. So it returns only if all that was
  acknowledged before it does.
- No partition could end later. Putting a transaction out only ever lowers cuts, which only ever puts more
  out, so the order of the work does not matter.

What the logs cannot prove is reported, and never waited for.
"""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.replay.cuts.history import ALONE, FOREVER, NEVER, Decisions, Partition, PartitionHistory
from logkeel.replay.cuts.matching import MAX_SKEW, match

LONG_BEFORE = 60_000
"""In ms. A log that takes the others back by more than this had stopped."""
_SURELY_EARLIER = 2_000
"""In ms. If clocks differ by more, a transaction at a log's end is reported, where it could be cut off."""
_EXAMPLES = 5
_SORTED_AHEAD = 4
_NONE = -1


@dataclass(slots=True, kw_only=True)
class Doubt:
    """Transactions that are in, and may not be whole."""

    transactions: set[int] = field(default_factory=set)
    topics: set[str] = field(default_factory=set)
    """Those that hold their shares."""
    lacking: set[str] = field(default_factory=set)
    """Those that should hold their other shares, or their input."""
    examples: list[tuple[int, Partition, int]] = field(default_factory=list)
    """A producer id, and where its marker is."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SoundCut:
    ends: Mapping[Partition, int]
    commits: Mapping[Partition, frozenset[int]]
    """The producers whose transaction is open at the end, and is in."""
    withheld: Mapping[Partition, int]
    """From these offsets on, batches outside transactions do not count."""
    bounded: frozenset[Partition]
    """These must get no records past their ends from anywhere else."""
    left_out: int
    """Committed transactions that had a marker below the ends that were offered."""
    positions_left_out: int
    """Batches of positions outside transactions, likewise."""
    earliest: int
    """The time of the first thing that is left out."""
    latest: Mapping[str, int]
    """By topic that loses something: the time of its last."""
    stopped: Mapping[str, int]
    """The topics that take the others back a long way, each with the time to which."""
    unmatched: Doubt
    """It is not known which partitions these wrote to."""
    partial: Doubt
    """These wrote to, or read from, what the logs lack."""
    position_topics: frozenset[str]
    unwatched: frozenset[str]
    """Topics that may lack what was written before a position that returns."""


def sound_cut(
    histories: Sequence[PartitionHistory], log: Decisions | None, *, given_up: Collection[str] = ()
) -> SoundCut:
    """`log` is None if the coordinators' log is not stored. The topics in `given_up` hold nothing back."""
    return _Cutting(histories, log, given_up).result()


class _Cutting:
    """Transactions are numbered: the decisions first, then those of which only shares are known."""

    def __init__(
        self, histories: Sequence[PartitionHistory], log: Decisions | None, given_up: Collection[str]
    ) -> None:
        self._histories, self._given_up = histories, given_up
        self._log, self._coordinated = log or Decisions(), log is not None
        self._numbers = {history.partition: number for number, history in enumerate(histories)}
        self._decided = len(self._log.epoch)
        self._owners = [array("i", [_NONE]) * len(history.marker) for history in histories]
        # A transaction's shares are a chain of `partition << 32 | share`.
        self._heads = array("q", [_NONE]) * self._decided
        self._links = [array("q", [_NONE]) * len(history.marker) for history in histories]
        self._successors = array("i", [_NONE]) * self._decided
        self._by_epoch: dict[int, int] = {}
        self._fragments: set[int] = set()
        """Late or version 2 transactions without a decision. Any other such share stands alone."""
        self._lost: list[tuple[Partition, Sequence[int]]] = []
        self._causes: dict[str, int] = {}
        self._waiting: list[int] = []
        self._out: set[int] = set()
        self._cut_short: set[tuple[Partition, int]] = set()
        """The producers that have committed shares past a partition's end."""
        self._homes = [(number, history) for number, history in enumerate(histories) if history.reads]
        self._cuts = [history.read_to for history in histories]
        self._straddling: list[list[int]] = [[] for _ in histories]
        """The shares whose data is below the cut, and whose marker is not."""
        self._orders: dict[tuple[int, int], tuple[int, Sequence[int]]] = {}
        self._read_limits = [FOREVER] * len(histories)

    def result(self) -> SoundCut:
        for producer in self._log.producers.values():
            for earlier, later in pairwise(producer.decisions):
                self._successors[earlier] = later
        for number, history in enumerate(self._histories):
            self._match(number, history)
        for producer in self._log.producers.values():
            self._lost += (pair for pair in producer.naming.items() if pair[0] not in self._numbers)
        for number, history in enumerate(self._histories):
            self._find_missing_input(number, history)
            self._lower(number, history.end)
        while self._waiting:
            self._put_out(self._waiting.pop())
        return self._summary()

    def _match(self, number: int, history: PartitionHistory) -> None:
        owners, links, heads, log = self._owners[number], self._links[number], self._heads, self._log
        for producer_id, producer in log.producers.items():
            if not (decisions := producer.naming.get(history.partition)):
                continue
            state = history.producers.get(producer_id)
            matched = array("i")
            for share, decision in match(history, state.shares if state else (), log, producer):
                owners[share], links[share] = decision, heads[decision]
                heads[decision] = number << 32 | share
                matched.append(decision)
            if len(matched) < len(decisions):
                lacking = sorted(set(decisions).difference(matched))
                if matched and not history.holes:  # those in between named it, and wrote nothing to it
                    first = matched[0] if history.start else _NONE
                    lacking = [each for each in lacking if not first < each < matched[-1]]
                self._lack_shares(history, producer_id, lacking, matched[-1] if matched else _NONE)
        for producer_id, state in history.producers.items() if _NONE in owners else ():
            trailing = True
            for share in reversed(state.shares):
                if owners[share] == _NONE:
                    self._lack_decision(number, share, producer_id, trailing)
                else:
                    trailing = False

    def _lack_shares(
        self, history: PartitionHistory, producer_id: int, decisions: list[int], last_matched: int
    ) -> None:
        """Each is past the partition's end, or in a hole."""
        log, topic = self._log, history.partition[0]
        for index, decision in enumerate(decisions):
            passed = log.completed[decision] + _SURELY_EARLIER < history.read_until
            if not (passed or decision < last_matched or topic in self._given_up):
                self._blame(topic, log.prepared[decision], decision)
                self._cut_short.add((history.partition, producer_id))
                decisions = decisions[:index]
                break
        self._lost.append((history.partition, decisions))

    def _lack_decision(self, number: int, share: int, producer_id: int, trailing: bool) -> None:
        """It is past the end of the coordinators' log, or in a hole, or there is no such log."""
        history = self._histories[number]
        transaction, time = len(self._heads), history.time[share]
        if history.kind[share] == ALONE:
            transaction = self._by_epoch.setdefault(producer_id << 16 | history.epoch[share], transaction)
            self._fragments.add(transaction)
        if transaction == len(self._heads):
            self._heads.append(_NONE)
        self._owners[number][share], self._links[number][share] = transaction, self._heads[transaction]
        self._heads[transaction] = number << 32 | share
        if trailing and time + _SURELY_EARLIER >= self._decided_until(producer_id):
            self._fragments.add(transaction)
            self._blame(TRANSACTION_STATE, time, transaction)

    def _decided_until(self, producer_id: int) -> int:
        log = self._log
        if not self._coordinated or TRANSACTION_STATE in self._given_up:
            return FOREVER
        if producer := log.producers.get(producer_id):
            return log.read_until.get(producer.home, NEVER)
        return max([log.opened_at, *log.read_until.values()])

    def _find_missing_input(self, number: int, history: PartitionHistory) -> None:
        """Puts out what rests on offsets, or on outcomes, that were not captured."""
        topic = history.partition[0]
        if topic in self._given_up:
            return
        for _, time, transaction in self._reading_past(number, history.read_to):
            # An older one read an earlier topic of this name, or offsets that compaction has taken.
            if time + _SURELY_EARLIER >= history.read_until:
                self._blame(topic, time, transaction)
        for producer_id, state in history.producers.items():
            if state.first < 0:
                continue
            if (sibling := self._by_epoch.get(producer_id << 16 | state.epoch + 1)) is not None:
                time = next(self._histories[n].time[share] for n, share in self._shares(sibling))
                if time + _SURELY_EARLIER >= history.read_until:
                    self._blame(topic, time, sibling)
            committed = (history.partition, producer_id) in self._cut_short
            # Before its outcome was decided, only a reader of uncommitted records could pass it.
            decided = self._decided_until(producer_id) - _SURELY_EARLIER
            for _, time, transaction in self._reading_past(number, state.first):
                if committed or time >= decided:
                    self._blame(topic if committed else TRANSACTION_STATE, time, transaction)

    def _blame(self, topic: str, time: int, transaction: int) -> None:
        self._causes[topic] = min(time, self._causes.get(topic, FOREVER))
        self._waiting.append(transaction)

    def _put_out(self, transaction: int) -> None:
        if transaction in self._out:
            return
        self._out.add(transaction)
        if transaction < self._decided and self._successors[transaction] != _NONE:
            self._waiting.append(self._successors[transaction])
        for number, share in self._shares(transaction):
            history = self._histories[number]
            self._lower(number, history.marker[share])
            self._limit_reads(number, history.first[share])

    def _lower(self, number: int, cut: int) -> None:
        history, before = self._histories[number], self._cuts[number]
        if cut >= before:
            return
        self._cuts[number] = cut
        passed = range(bisect_left(history.marker, cut), bisect_left(history.marker, before))
        shares, self._straddling[number] = (*self._straddling[number], *passed), []
        for share in shares:
            transaction = self._owners[number][share]
            if transaction in self._out:
                continue
            if history.last[share] > cut or not self._is_in(transaction):
                self._waiting.append(transaction)
            else:
                self._straddling[number].append(share)
        self._limit_reads(number, cut)

    def _limit_reads(self, number: int, limit: int) -> None:
        """Puts out the transactions that have read the partition past this offset."""
        if limit >= self._read_limits[number]:
            return
        history, before = self._histories[number], self._read_limits[number]
        self._read_limits[number] = limit
        readers = self._reading_past(number, limit, min(before, history.read_to))
        self._waiting += (transaction for _, _, transaction in readers)

    def _reading_past(self, number: int, low: int, high: int = FOREVER) -> Iterator[tuple[int, int, int]]:
        """The offset, time and transaction of each commit above `low`, up to `high`."""
        partition = self._histories[number].partition
        for home, history in self._homes:
            if (reads := history.reads.get(partition)) is None:
                continue
            floor, order = self._orders.get((home, number), (FOREVER, ()))
            if low < floor:  # a cut seldom goes far back, so only the highest are put in order
                floor = low - _SORTED_AHEAD * max(self._histories[number].read_to - low, 1000)
                highest = (index for index, offset in enumerate(reads.offset) if offset > floor)
                order = array("i", sorted(highest, key=reads.offset.__getitem__))
                self._orders[home, number] = floor, order
            start = bisect_left(order, low + 1, key=reads.offset.__getitem__)
            for index in order[start : bisect_left(order, high + 1, key=reads.offset.__getitem__)]:
                share = reads.share[index]
                transaction = self._owners[home][share]
                if transaction < self._decided or transaction in self._fragments:
                    yield reads.offset[index], history.time[share], transaction

    def _shares(self, transaction: int) -> Iterator[tuple[int, int]]:
        link = self._heads[transaction]
        while link != _NONE:
            number, share = link >> 32, link & 0xFFFFFFFF
            yield number, share
            link = self._links[number][share]

    def _is_in(self, transaction: int) -> bool:
        return any(self._histories[n].marker[share] < self._cuts[n] for n, share in self._shares(transaction))

    def _time_of(self, transaction: int) -> int:
        """Its producer cannot have been told of the commit before this."""
        if transaction < self._decided:
            return self._log.prepared[transaction]
        return min(self._histories[n].time[share] for n, share in self._shares(transaction))

    def _summary(self) -> SoundCut:
        histories, cuts = self._histories, self._cuts
        earliest = min(map(self._time_of, self._out), default=FOREVER)
        behind = self._watched_until()
        moment = min([earliest - 1, *behind.values()])
        lowered = [history for history, cut in zip(histories, cuts, strict=True) if cut < history.end]
        losses = [(history.newest, history.partition[0]) for history in lowered]
        ends = {history.partition: cut for history, cut in zip(histories, cuts, strict=True)}
        commits, withheld, positions_left_out, last_position = {}, {}, 0, NEVER
        for number, history in enumerate(histories):
            owners, cut = self._owners[number], cuts[number]
            straddling = [share for share in self._straddling[number] if owners[share] not in self._out]
            if straddling:
                commits[history.partition] = frozenset(history.producer_of(share) for share in straddling)
            offered, below = (bisect_left(history.plain_offset, each) for each in (history.end, cut))
            kept = next((index for index in range(below) if history.plain_time[index] > moment), below)
            last_position = max([last_position, *history.plain_time[:kept]])
            positions_left_out += offered - kept
            if kept < below:
                losses.append((history.plain_time[below - 1], history.partition[0]))
                offset = history.plain_offset[kept]
                if straddling or bisect_left(history.marker, offset) < bisect_left(history.marker, cut):
                    withheld[history.partition] = offset
                else:
                    ends[history.partition] = offset
        causes, latest = dict(self._causes), max(losses, default=(NEVER,))[0]
        for topic, time in behind.items() if positions_left_out else ():
            if any(history.plain_time and history.plain_time[-1] > time for history in histories):
                causes[topic] = min(time, causes.get(topic, FOREVER))
        unmatched, partial = self._doubts(min([earliest, *(history.whole_until for history in histories)]))
        return SoundCut(
            ends=ends,
            commits=commits,
            withheld=withheld,
            bounded=frozenset(
                [*(each for each, _ in self._cut_short), *(each.partition for each in lowered)]
            ),
            left_out=sum(
                any(histories[n].marker[share] < histories[n].end for n, share in self._shares(transaction))
                for transaction in self._out
            ),
            positions_left_out=positions_left_out,
            earliest=max(min(earliest, moment) if positions_left_out else earliest, 0),
            latest={topic: time for time, topic in sorted(losses)},
            stopped={topic: max(time, 0) for topic, time in causes.items() if time + LONG_BEFORE < latest},
            unmatched=unmatched,
            partial=partial,
            position_topics=frozenset(each.partition[0] for each in histories if each.plain_time),
            unwatched=frozenset(
                history.partition[0]
                for history in histories
                if not history.is_state
                and history.partition[0] not in behind
                and history.whole_until < last_position
            ),
        )

    def _watched_until(self) -> dict[str, int]:
        """By topic: the time up to which it holds all that was acknowledged."""
        found: dict[str, int] = {}
        for history in self._histories:
            if history.watched:
                topic = history.partition[0]
                found[topic] = min(history.whole_until, found.get(topic, FOREVER))
        if self._log.watched:
            found[TRANSACTION_STATE] = min(self._log.read_until.values(), default=FOREVER)
        return {topic: time for topic, time in found.items() if topic not in self._given_up}

    def _doubts(self, whole_until: int) -> tuple[Doubt, Doubt]:
        """A transaction that ended well before every log's cut is whole, whatever it wrote to."""
        unmatched, partial, recent = Doubt(), Doubt(), whole_until - MAX_SKEW
        for number, history in enumerate(self._histories):
            owners, below = self._owners[number], bisect_left(history.marker, self._cuts[number])
            if len(self._heads) > self._decided and (self._coordinated or not history.is_state):
                for share in range(below):
                    if owners[share] >= self._decided and history.time[share] >= recent:
                        self._note(unmatched, owners[share])
            for (topic, index), reads in history.reads.items():
                source = self._numbers.get((topic, index))
                if source is None or topic in self._given_up:
                    limit = 0 if source is None else self._cuts[source]
                    for offset, share in zip(reads.offset, reads.share, strict=True):
                        if offset > limit and owners[share] < self._decided:
                            self._note(partial, owners[share], topic)
        for partition, decisions in self._lost:
            holder = self._numbers.get(partition)
            lacks = holder is None or self._histories[holder].has_gap or partition[0] in self._given_up
            for decision in decisions:
                if lacks or self._log.completed[decision] >= recent:
                    self._note(partial, decision, partition[0])
        return unmatched, partial

    def _note(self, doubt: Doubt, transaction: int, *lacking: str) -> None:
        if transaction in self._out or self._heads[transaction] == _NONE:
            return
        doubt.lacking.update(lacking)
        if transaction in doubt.transactions:
            return
        doubt.transactions.add(transaction)
        doubt.topics.update(self._histories[number].partition[0] for number, _ in self._shares(transaction))
        if len(doubt.examples) < _EXAMPLES:
            number, share = next(self._shares(transaction))
            history = self._histories[number]
            doubt.examples.append((history.producer_of(share), history.partition, history.marker[share]))
