"""A daemon's real supervisor and journal on the simulation's model of several topics."""

import asyncio

from logkeel.archive.objects.journal import JOURNALS
from logkeel.daemon import journal
from logkeel.daemon.supervisor import Supervisor
from tests.simulation.cluster import Cluster, History, ModelSource
from tests.support.builders import second_reader
from tests.support.builders.archive_model import Scene


class TopicsScene(Scene):
    def __init__(self, topics="abc", **policy):
        super().__init__(controller=False, **{"flush_interval": 1, "noop_interval": 1} | policy)
        self.topics = {name: Cluster(History(0, controller=False), name) for name in topics}

    def start(self, keyring=None, *, once=None, policies=None):
        """`policies` are those of single topics."""
        supervisor = Supervisor(self.backup(keyring), once=once, shutdown_timeout=20)
        rounds = journal.set_up(supervisor, self.policy)
        for name, cluster in self.topics.items():
            supervisor.add(ModelSource(cluster), (policies or {}).get(name, self.policy), None, rounds)
        return supervisor

    async def write(self, count, topics=None, every=1.0):
        for _ in range(count):
            for name in topics or self.topics:
                self.topics[name].history.append()
            await asyncio.sleep(every)

    async def backed_up(self, count, keyring=None):
        """By a daemon that has stopped since."""
        supervisor = self.start(keyring)
        await asyncio.sleep(1)
        await self.write(count)
        await stop(supervisor)

    def of(self, topic):
        """The scene, with `timeline` and `stored` meaning this topic."""
        self.log = f"topics/{topic}"
        return self

    def journals(self):
        """Oldest first."""
        return sorted(self.bucket.keys(JOURNALS), key=second_reader.journal_rank)

    def damage_member(self, key, topic, place=-50):
        """`place` is within the member."""
        data = self.bucket.objects[key]
        members = second_reader.journal_members(data)
        part = next(part for name, part in members.items() if name.startswith(f"topics/{topic}/"))
        self.flip(key, data.index(part) + place % len(part))


async def stop(supervisor):
    assert await supervisor.stop() == []
    await supervisor.resources.aclose()


def progress_of(supervisor, topic):
    return supervisor.log_backups[f"topics/{topic}"].progress
