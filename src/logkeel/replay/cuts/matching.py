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

_Skew = tuple[int, int]
"""The least and the most that it can be."""


def match(
    history: PartitionHistory, shares: Sequence[int], log: Decisions, producer: Coordinated
) -> Iterator[tuple[int, int]]:
    """Pairs of a share and its decision."""
    decisions = producer.naming.get(history.partition, ())
    epochs, kinds, times, decided_epochs = history.epoch, history.kind, history.time, log.epoch
    stretches, prepared, completed = log.stretch, log.prepared, log.completed
    i = j = in_step = failures = 0
    last_i = last_j = -2
    skew, least_pairs = (0, 0), 1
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
            if j and decided_epochs[decisions[j - 1]] == epoch:
                none_lost = (
                    last_i == i - 1
                    and last_j == j - 1
                    and stretches[decision] == stretches[decisions[last_j]]
                )
                counted = none_lost and kind == NEXT
            else:
                none_lost = producer.epochs.get(epoch) == stretches[decision]
                counted = none_lost and kind == FIRST
            if not counted:
                sides = _Sides(history, shares, i, log, decisions, j)
                if in_step:
                    skew = sides.skew_before(last_i, last_j, min(in_step, _SAMPLE), skew)
                if (pair := sides.line_up(skew, least_pairs, may_skip_shares=not none_lost)) is None:
                    if sides.ambiguous:  # fewer of the same pairs would settle nothing
                        least_pairs = _SAMPLE
                    i, failures = min(sides.shares_end, i + 2 ** min(failures // 8, 8)), failures + 1
                    continue
                (i, j), failures, least_pairs = pair, 0, 1
        yield shares[i], decisions[j]
        in_step = in_step + 1 if last_i == i - 1 and last_j == j - 1 else 1
        last_i, last_j, i, j = i, j, i + 1, j + 1


class _Sides:
    """The shares from `i`, and the decisions from `j`. Both begin with the same epoch."""

    def __init__(
        self,
        history: PartitionHistory,
        shares: Sequence[int],
        i: int,
        log: Decisions,
        decisions: Sequence[int],
        j: int,
    ) -> None:
        self._history, self._log, self._shares, self._decisions = history, log, shares, decisions
        self._i, self._j = i, j
        self.ambiguous = False
        epoch = log.epoch[decisions[j]]
        self._decisions_end = bisect_right(decisions, epoch, j, key=log.epoch.__getitem__)
        self.shares_end = max(i + 1, bisect_right(shares, epoch, i, key=history.epoch.__getitem__))

    def skews(self, i: int, j: int) -> _Skew:
        """By how much the leader's clock is ahead of the coordinator's, if these two belong together."""
        time, decision = self._history.time[self._shares[i]], self._decisions[j]
        return time - self._log.completed[decision] - _ROUNDING, time - self._log.prepared[
            decision
        ] + _ROUNDING

    def skew_before(self, i: int, j: int, count: int, earlier: _Skew) -> _Skew:
        """What this pair and those before it agree on, back to where the skew changed."""
        low, high = self.skews(i, j)
        for least, most in (*(self.skews(i - back, j - back) for back in range(1, count)), earlier):
            if least > high or most < low:
                break
            low, high = max(low, least), min(high, most)
        return low, high

    def line_up(self, skew: _Skew, least_pairs: int, *, may_skip_shares: bool) -> tuple[int, int] | None:
        """The first pair of the shift that fits with the least change from the skew so far."""
        shifts = range(self._i + 1 - self.shares_end if may_skip_shares else 0, self._decisions_end - self._j)

        def distance(shift: int) -> int:
            return _apart(self.skews(*self._pair(shift)), skew)

        middle = bisect_left(shifts, True, key=lambda shift: self.skews(*self._pair(shift))[1] < skew[0])
        best, least, longest_misfit = None, MAX_SKEW, least_pairs - 1
        for shift in heapq.merge(reversed(shifts[:middle]), shifts[middle:], key=distance):
            if distance(shift) > (MAX_SKEW if best is None else _CLEARLY_FURTHER * least):
                break
            pairs, change = self._fit(*self._pair(shift), skew)
            if change is None:
                longest_misfit = max(longest_misfit, pairs)
            elif pairs < _SAMPLE and (pairs <= longest_misfit or change * _SAMPLE > MAX_SKEW * pairs):
                continue  # it fits only for want of pairs
            elif best is None or _CLEARLY_FURTHER * change <= least:
                best, least = shift, change
                if not change:
                    break
            elif change < _CLEARLY_FURTHER * least:
                self.ambiguous = True
                return None
        return None if best is None else self._pair(best)

    def _pair(self, shift: int) -> tuple[int, int]:
        return self._i - min(shift, 0), self._j + max(shift, 0)

    def _fit(self, i: int, j: int, skew: _Skew) -> tuple[int, int | None]:
        """How many pairs from here on agree on a skew and, if all do, how far that is from this one."""
        history, log, decisions = self._history, self._log, self._decisions
        stretch, low, high, pairs = log.stretch[decisions[j]], -MAX_SKEW, MAX_SKEW, 0
        while pairs < _SAMPLE and i < len(self._shares) and j < len(decisions):
            share, (least, most) = self._shares[i], self.skews(i, j)
            if log.stretch[decisions[j]] != stretch:
                break
            if history.epoch[share] < log.epoch[decisions[j]]:
                return pairs, None
            if history.epoch[share] > log.epoch[decisions[j]]:
                j += 1
            elif least <= high and most >= low:
                low, high, pairs, i, j = max(low, least), min(high, most), pairs + 1, i + 1, j + 1
            elif pairs and least > high and history.kind[share] != NEXT:
                j += 1
            else:
                return pairs, None
        return pairs, _apart((low, high), skew)


def _apart(one: _Skew, other: _Skew) -> int:
    return max(one[0] - other[1], other[0] - one[1], 0)
