"""The cut against a model that knows which batch belongs to which transaction."""

import random
from collections import defaultdict

import pytest

from logkeel.replay.cuts.history import Decisions, PartitionHistory
from logkeel.replay.cuts.sound_cut import sound_cut
from tests.support.builders.transaction_logs import OFFSETS, START, STATE, Brokers, Worker

ORDERS, TRANSFERS = [("orders", 0), ("orders", 1)], [("transfers", 0), ("transfers", 1)]
LEDGER = [("debits", 0), ("debits", 1), ("credits", 0)]
DATA = [*ORDERS, *TRANSFERS, *LEDGER, OFFSETS]
HOMES = [(STATE, 0), (STATE, 1)]


def busy_cluster(chance, skew):
    """Two stages of workers, in both versions, with aborts, restarts, failovers and repeated markers."""
    brokers = Brokers(defaultdict(lambda: chance.randint(-skew, skew)))

    def work(number, source, outputs):
        worker = Worker(brokers, number, chance.choice([1, 1, 2]), number % 2)
        while True:
            chosen = chance.choices(outputs, k=chance.randint(1, 3))
            yield from worker.steps(
                chosen,
                source,
                commit=chance.random() > 0.1,
                unused=outputs if chance.random() < 0.02 and brokers.now < START + 3000 else (),
                repeat=chosen[:1] if chance.random() < 0.02 else (),
                failover=chance.random() < 0.02,
                shuffle=chance.shuffle,
            )
            if chance.random() < 0.01:
                worker.restart()

    def order():
        while True:
            yield brokers.append(chance.choice(ORDERS))

    actors = [order(), *(work(n, each, TRANSFERS) for n, each in enumerate(ORDERS))]
    actors += (work(n, each, LEDGER) for n, each in enumerate(TRANSFERS, 2))
    actors.append(work(4, None, LEDGER))
    for _ in range(3000):
        next(chance.choice(actors))
        brokers.now += chance.choice([0, 0, 1, 1, 2, 9])
    return brokers


def cut_of(brokers, captured, offered=None, starts=None, coordinated=True):
    starts, histories, log = starts or defaultdict(int), [], Decisions()
    for partition, end in captured.items():
        data = b"".join(brokers.logs[partition][starts[partition] : end])
        if partition[0] == STATE:
            log.read_to[partition[1]] = starts[partition]
            log.add(partition[1], data)
        else:
            histories.append(PartitionHistory(partition, starts[partition], (offered or captured)[partition]))
            histories[-1].add(data)
            histories[-1].read_until = histories[-1].whole_until = histories[-1].newest
    return sound_cut(histories, log if coordinated else None)


def returned(brokers, cut):
    """By transaction: in which partitions a read_committed consumer gets its share, and whether all of it."""
    found = defaultdict(dict)
    for transaction in brokers.transactions:
        for partition, share in transaction.shares.items():
            end = cut.ends[partition]
            ended = share.marker is not None and share.marker < end
            marked = (
                transaction.committed if ended else transaction.producer in cut.commits.get(partition, ())
            )
            if share.first < end and marked:
                found[transaction][partition] = share.last <= end
    return found


def latest_sound(brokers, captured, offered):
    """The definition, word for word."""
    ends = {partition: offered[partition] for partition in DATA}

    def below(transaction, limits):
        return [s.marker is not None and s.marker < limits[p] for p, s in transaction.shares.items()]

    def is_in(transaction):
        return transaction.committed and any(below(transaction, ends))

    def is_sound(transaction):
        home, offset = transaction.prepared
        proved = offset < captured[home] and all(below(transaction, captured))
        whole = all(share.last <= ends[partition] for partition, share in transaction.shares.items())
        if not (proved and whole and (transaction.previous is None or is_in(transaction.previous))):
            return False
        source, position = transaction.read or (OFFSETS, 0)
        inputs = (each for each in writers[source] if each.shares[source].first < position)
        return position <= ends[source] and all(
            is_in(each) if each.committed else each.shares[source].marker < captured[source]
            for each in inputs
        )

    writers = {p: [each for each in brokers.transactions if p in each.shares][-40:] for p in DATA}
    while unsound := [each for each in brokers.transactions if is_in(each) and not is_sound(each)]:
        for transaction in unsound:
            for partition, share in transaction.shares.items():
                ends[partition] = min(
                    ends[partition], ends[partition] if share.marker is None else share.marker
                )
    return ends, {each for each in brokers.transactions if is_in(each)}


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 300))]
)
def test_the_cut_is_the_latest_sound_one(seed):
    chance = random.Random(seed)
    brokers = busy_cluster(chance, skew=[0, 3, 400][seed % 3])
    torn = 0
    for attempt in range(10):
        times = {partition: brokers.now - chance.randint(0, 600) for partition in (*DATA, *HOMES)}
        captured = {partition: brokers.end_at(partition, time) for partition, time in times.items()}
        offered, starts = captured, None
        if attempt % 3 == 1:  # --at
            times = {partition: time - chance.randint(0, 600) for partition, time in times.items()}
            offered = {partition: brokers.end_at(partition, time) for partition, time in times.items()}
        if attempt % 2:  # the backup began later than the workers
            starts = {
                partition: brokers.end_at(partition, START + chance.randint(0, 900)) for partition in times
            }

        cut = cut_of(brokers, captured, offered, starts)

        ends, wanted = latest_sound(brokers, captured, offered)
        assert cut.ends == ends
        assert returned(brokers, cut) == {each: dict.fromkeys(each.shares, True) for each in wanted}
        stalest = min(times.values())
        decided = [each for each in brokers.transactions if each.prepared]
        ending = (each for each in decided if (each.completed_at or brokers.now) >= stalest)
        settled = min(
            [stalest, *(brokers.times[home][offset] for home, offset in (x.prepared for x in ending))]
        )
        assert {x for x in decided if x.committed and (x.completed_at or settled) < settled} <= wanted
        assert not cut.stopped
        if not starts:
            assert not cut.unmatched.transactions and not cut.partial.transactions
        torn += ends != {partition: offered[partition] for partition in DATA}
    assert torn


def ends_of(brokers, **lacking):
    """All that was written, less this many batches of a topic's partition 0."""
    return {p: len(log) - (lacking.get(p[0], 0) if not p[1] else 0) for p, log in brokers.logs.items()}


def test_an_idle_topic_holds_nothing_back():
    brokers = Brokers()
    worker = Worker(brokers, 1)
    worker.run(("idle", 0), ("debits", 0))
    brokers.now += 86_400_000
    worker.run(("debits", 0), ("credits", 0))
    cut = cut_of(brokers, ends_of(brokers))
    assert cut.ends == {("idle", 0): 2, ("debits", 0): 4, ("credits", 0): 2}
    assert not (cut.left_out or cut.stopped or cut.partial.transactions)


def test_in_version_2_the_epoch_holds_shares_together_without_the_coordinators_log():
    brokers = Brokers()
    worker = Worker(brokers, 1, version=2)
    for _ in range(2):
        worker.run(("debits", 0), ("credits", 0))
    cut = cut_of(brokers, ends_of(brokers, credits=1), coordinated=False)
    assert cut.ends == {("debits", 0): 3, ("credits", 0): 3}
    assert len(cut.unmatched.transactions) == 1


def test_a_rhythm_that_fits_two_ways_is_not_guessed():
    """The clocks differ by half the time between two transactions, and the logs' beginnings are gone."""
    brokers = Brokers(defaultdict(int, {("debits", 0): 50}))
    worker = Worker(brokers, 1)
    for _ in range(30):
        worker.run(("debits", 0), pause=0)
        brokers.now += 100
    cut = cut_of(brokers, ends_of(brokers), starts={("debits", 0): 10, (STATE, 0): 10})
    assert cut.ends[("debits", 0)] < 60
    assert cut.unmatched.topics == {"debits"}


def test_a_reader_of_uncommitted_records_is_not_held_back_by_a_hanging_transaction():
    brokers = Brokers()
    hanging = Worker(brokers, 1).steps([("orders", 0)])
    next(hanging), next(hanging)
    brokers.stable_end = lambda partition: len(brokers.logs[partition])
    reader = Worker(brokers, 2)
    reader.run(("debits", 0), source=("orders", 0))
    brokers.now += 600_000
    reader.run(("debits", 0))
    assert not cut_of(brokers, ends_of(brokers)).left_out
