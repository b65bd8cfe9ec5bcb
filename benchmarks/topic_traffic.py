"""What topics cost in requests, and to open again. Days pass on virtual time, through the real archive."""

import asyncio
import math
import random
import tracemalloc
from collections import Counter
from dataclasses import replace
from heapq import merge
from itertools import islice

from benchmarks.bulk_topic import json_records
from benchmarks.rig import MIB, report
from benchmarks.traffic import DAY, HOUR, SlowController, UnbrokenLog, monthly_bill, start_daemon
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.journal import (
    JOURNALS,
    RECENT,
    WHOLE,
    JournalName,
    pack_journal,
    parse_journal_name,
)
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.runs import Run
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.source import Reading
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import monotonic
from logkeel.config.daemon import LoggingSettings
from logkeel.config.topics import TopicsSettings
from logkeel.daemon import journal
from logkeel.daemon.log_output import configure_logging
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.stores.protocol import Listed
from tests.simulation.bucket import Bucket, Client
from tests.simulation.cluster import BOOT_TIME
from tests.simulation.virtual_time import run_virtual

POLICY = FlushPolicy(flush_interval=1, noop_interval=1, side_interval=HOUR)
_BATCHES = [build_batch([Record(0, 0, None, value[:200])]) for value in json_records(8191)]


class SteadyTopic(UnbrokenLog):
    """A record of 200 bytes a second, handed over at some interval."""

    def __init__(self, name, interval, *, idle=False, first=0):
        self.log, self._interval, self._rate, self._first = TOPICS + name, interval, int(not idle), first
        self.identity = Identity(
            cluster_id="c", topic_id=name, batch_format=KafkaFraming.name, controller=False
        )
        self._phase = random.Random(name).uniform(0, interval)

    async def read(self, cursor, room):
        await asyncio.sleep(self._interval - (monotonic() + self._phase) % self._interval + 1e-3)
        start, end = cursor[0], max(cursor[0], self._first + int(monotonic()) * self._rate)
        runs = [self.run(start, end)] if end > start and room() else []
        return Reading(committed={0: end}, asked_at=BOOT_TIME + monotonic(), runs=runs, changes=end - start)

    @staticmethod
    def run(start, end):
        data = b"".join(n.to_bytes(8) + _BATCHES[n % len(_BATCHES)][8:] for n in range(start, end))
        return Run(partition=0, start=start, end=end, data=data, records=end - start, epochs=((0, start),))

    async def snapshots(self):
        return []


def _follow(supervisor, topics, policy=POLICY):
    rounds, lone = journal.set_up(supervisor, policy), TopicsSettings().offsets_interval()
    for topic in topics:
        offsets = topic.log.endswith("__consumer_offsets")
        own = replace(policy, flush_interval=lone, noop_interval=lone) if offsets else policy
        supervisor.add(topic, own, None, rounds)
    return supervisor


async def _requests(supervisors, start, end):
    """Of all these daemons between two moments, as if it went on for a day."""

    async def by(moment):
        await asyncio.sleep(moment - monotonic())
        return sum((Counter(each.backup.store.calls) for each in supervisors), Counter())

    before, after = await by(start), await by(end)
    for supervisor in supervisors:
        if failed := [
            each.progress.problems for each in supervisor.log_backups.values() if each.progress.errors
        ]:
            raise SystemExit(f"a daemon failed: {failed[0]}")
        await supervisor.stop()
        await supervisor.resources.aclose()
    return Counter({name: round(count * DAY / (end - start)) for name, count in (after - before).items()})


async def _many(count, hours):
    """One topic keeps a round going every second. The others, read once a minute, add their bytes."""
    topics = [SteadyTopic(f"t{n}", 60 if n else 1) for n in range(count)]
    supervisor = _follow(start_daemon(Client(Bucket(), random.Random(1))), topics)
    return await _requests([supervisor], 1.5 * HOUR, (1.5 + hours) * HOUR)


async def _sidecars(hours):
    bucket, chance, controller = Bucket(), random.Random(1), SlowController((hours + 2) * HOUR)
    names = ("_schemas", "connect-configs", "connect-offsets", "connect-status")
    topics = [SteadyTopic("__consumer_offsets", 1), *(SteadyTopic(name, 60, idle=True) for name in names)]
    supervisors = [_follow(start_daemon(Client(bucket, chance)), topics) for _ in range(3)]
    for supervisor in supervisors:
        supervisor.add(controller, FlushPolicy())
    return await _requests(supervisors, HOUR, (1 + hours) * HOUR)


def topic_bills(rig):
    configure_logging(LoggingSettings(), quiet=True)
    for label, work, limit in (
        ("three sidecars, state topics, and busy consumers", _sidecars(rig.scaled(6)), 4),
        ("100 topics that are never quiet", _many(100, rig.scaled(4)), 25),
        ("1,000 of them", _many(1000, rig.scaled(2)), 60),
    ):
        day = run_virtual(work)
        figure = f"{day['put']} PUT, {day['list']} LIST and {day['get']} GET a day; ${monthly_bill(day):.2f}"
        report(label, figure, f"${limit} a month", monthly_bill(day) <= limit)


class _AgedClient(Client):
    """It also lists the rounds of a writer that has gone on for a year. They are too many to store."""

    def __init__(self, bucket, chance, writer, rounds):
        super().__init__(bucket, chance)
        self._writer, self._rounds = writer, rounds

    async def list(self, folder, *, after="", limit=None):
        real = await super().list(folder, after=after, limit=limit)
        if folder not in (JOURNALS, RECENT):
            return real
        first = int(after.split("_")[1]) if self._writer in after else 1
        keys = (str(JournalName.of_round(self._writer, n)) for n in range(first, self._rounds))
        old = (Listed(key=key, size=1000, modified=BOOT_TIME) for key in keys if key > after)
        return list(islice(merge(real, old, key=lambda each: each.key), limit))


async def _a_day():
    bucket, policy = Bucket(), replace(POLICY, allow_delete=False)
    supervisor = _follow(start_daemon(Client(bucket, random.Random(1))), [SteadyTopic("t", 1)], policy)
    await _requests([supervisor], 0, DAY)
    return bucket


async def _a_year(day):
    """As many segments and drains as the day has, for each day, and the names of all its rounds."""
    bucket, chance, writer = Bucket(), random.Random(2), "0" * 16
    supervisor = _follow(start_daemon(Client(bucket, chance)), [SteadyTopic("t", 1, idle=True)])
    await asyncio.sleep(1)
    segments = Writer(supervisor.log_backups["topics/t"].active.timeline)
    await _requests([supervisor], 1, 2)
    count = 365 * sum(key.endswith(Kind.SEGMENT) for key in day.objects)
    for n in range(count):
        await segments.upload(await segments.seal_runs(Kind.SEGMENT, [SteadyTopic.run(n, n + 1)], 0))
    drains = 365 * sum(parse_journal_name(key).rounds >= 4096 for key in day.keys(WHOLE))
    for n in range(1, drains + 1):
        name = JournalName(writer, (rounds := 365 * DAY * n // drains) - 1, rounds, n, writer)
        bucket.put(str(name), pack_journal(name, {}, Keyring()))
    return _AgedClient(bucket, chance, writer, 365 * DAY), count


async def _start_up(client, first):
    tracemalloc.start()
    topic = SteadyTopic("t", 1, idle=True, first=first)
    supervisor = _follow(start_daemon(client), [topic], replace(POLICY, allow_delete=False))
    while not supervisor.log_backups[topic.log].progress.last_synced:
        await asyncio.sleep(0.1)
    calls, peak = Counter(client.requests), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    await _requests([supervisor], 0, math.ceil(monotonic()) + 1)
    return f"{calls['list']} LIST and {calls['get']} GET, and {peak / MIB:.0f} MiB"


def nothing_deleted(rig):
    configure_logging(LoggingSettings(), quiet=True)
    day = run_virtual(_a_day())
    kinds = Counter(key.rpartition(".")[2] for key in day.objects)
    figure = run_virtual(_start_up(Client(day, random.Random(3)), 0))
    report(f"start-up after a day: {kinds['journal']} journals, {kinds['segment']} segments", figure)
    year, segments = run_virtual(_a_year(day))
    report(f"after a year: {segments} segments", run_virtual(_start_up(year, segments)))
