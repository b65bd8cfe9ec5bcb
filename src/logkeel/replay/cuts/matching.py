"""Which of a producer's shares in one partition belongs to which of its decisions. No I/O.

A marker names no transaction. In version 2 its epoch does. In version 1, the nth decision that names a
partition is the nth share there, so counting matches them and needs no clock. Counting has to start
somewhere, though, and again wherever a log has a hole. There the times decide: each marker was written
between its decision's two records, give or take a constant difference between two brokers' clocks.

Invariants:
- Matches keep the order of both sides.
- Where two ways to line the sides up fit about equally well, neither is taken.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from logkeel.replay.cuts.history import ALONE, FIRST, NEXT, Coordinated, Decisions, PartitionHistory

MAX_SKEW = 10_000
"""In ms. Clocks that differ by more match nothing."""
_SAMPLE = 64
_CLEARLY_FURTHER = 3
_ROUNDING = 1


def match(
    history: PartitionHistory, shares: Sequence[int], log: Decisions, producer: Coordinated
) -> Iterator[tuple[int, int]]:
    """Pairs of a share and its decision."""
    decisions = producer.naming.get(history.partition, ())
    epochs, kinds, times, decided_epochs = history.epoch, history.kind, history.time, log.epoch
    stretches, prepared, completed = log.stretch, log.prepared, log.completed
    i = j = skew = 0
    last_i = last_j = -2
    while i < len(shares) and j < len(decisions):
        share, decision = shares[i], decisions[j]
        epoch, kind = epochs[share], kinds[share]
        if epoch < decided_epochs[decision]:
            i += 1
            continue
        if epoch > decided_epochs[decision]:
            j += 1
            continue
        if kind != ALONE:
            if completed[decision] + MAX_SKEW < times[share]:
                j += 1
                continue
            if prepared[decision] - MAX_SKEW > times[share]:
                i += 1
                continue
            if kind == NEXT:
                counted = last_i == i - 1 and last_j == j - 1
                counted = counted and stretches[decision] == stretches[decisions[last_j]]
            else:
                counted = kind == FIRST and producer.epochs.get(epoch) == stretches[decision]
                counted = counted and (not j or decided_epochs[decisions[j - 1]] != epoch)
            if not counted:
                sides = _Sides(history, shares, i, log, decisions, j)
                if last_i >= 0:
                    low, high = sides.skews(last_i, last_j)
                    skew = min(max(skew, low), high)
                if (pair := sides.line_up(skew)) is None:
                    i = min(sides.shares_end, i + _SAMPLE // 4)
                    continue
                i, j = pair
        yield shares[i], decisions[j]
        last_i, last_j, i, j = i, j, i + 1, j + 1


class _Sides:
    """The shares from `i` that follow each other, and the decisions of their epoch from `j`."""

    def __init__(
        self,
        history: PartitionHistory,
        shares: Sequence[int],
        i: int,
        log: Decisions,
        decisions: Sequence[int],
        j: int,
    ) -> None:
        self._times, self._log, self._shares, self._decisions = history.time, log, shares, decisions
        self._i, self._j = i, j
        self._decisions_end = bisect_right(decisions, log.epoch[decisions[j]], j, key=log.epoch.__getitem__)
        reach = bisect_right(shares, history.time[shares[i]] + 2 * MAX_SKEW, i, key=history.time.__getitem__)
        end, most = i + 1, min(len(shares), reach + _SAMPLE)
        while end < most and history.kind[shares[end]] == NEXT:
            end += 1
        self.shares_end = end

    def skews(self, i: int, j: int) -> tuple[int, int]:
        """By how much the leader's clock is ahead of the coordinator's, if these two belong together."""
        time, decision = self._times[self._shares[i]], self._decisions[j]
        return time - self._log.completed[decision] - _ROUNDING, time - self._log.prepared[
            decision
        ] + _ROUNDING

    def line_up(self, skew: int) -> tuple[int, int] | None:
        """The first pair of the shift that fits with the least change from the skew so far."""
        shifts = range(self._i + 1 - self.shares_end, self._decisions_end - self._j)

        def distance(shift: int) -> int:
            low, high = self.skews(*self._pair(shift))
            return max(low - skew, skew - high, 0)

        middle = bisect_left(shifts, -skew, key=lambda shift: -self.skews(*self._pair(shift))[0])
        best, least, longest_misfit = None, MAX_SKEW, 0
        for shift in heapq.merge(shifts[middle:], reversed(shifts[:middle]), key=distance):
            if distance(shift) > (MAX_SKEW if best is None else _CLEARLY_FURTHER * least):
                break
            pairs, change = self._fit(*self._pair(shift), skew)
            if change is None:
                longest_misfit = max(longest_misfit, pairs)
            elif pairs < _SAMPLE and pairs <= longest_misfit:
                continue  # it fits only for want of pairs
            elif best is None or _CLEARLY_FURTHER * change <= least:
                best, least = shift, change
                if not change:
                    break
            elif change < _CLEARLY_FURTHER * least:
                return None
        return None if best is None else self._pair(best)

    def _pair(self, shift: int) -> tuple[int, int]:
        return self._i - min(shift, 0), self._j + max(shift, 0)

    def _fit(self, i: int, j: int, skew: int) -> tuple[int, int | None]:
        """How many pairs from here on agree on a skew and, if all do, how far that is from this one."""
        stretch = self._log.stretch[self._decisions[j]]
        low, high, pairs = -MAX_SKEW, MAX_SKEW, 0
        count = min(_SAMPLE, self.shares_end - i, self._decisions_end - j)
        while pairs < count and self._log.stretch[self._decisions[j + pairs]] == stretch:
            least, most = self.skews(i + pairs, j + pairs)
            low, high = max(low, least), min(high, most)
            if low > high:
                return pairs, None
            pairs += 1
        return pairs, max(low - skew, skew - high, 0)
