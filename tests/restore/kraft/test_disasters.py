"""Disasters drawn at random on real Kafka, and restored with nothing but the cluster's addresses.

The oracle is the brokers' disks: every acknowledged value that is in a surviving segment file must be served
afterwards. A refusal must change nothing, and the operator then does what it says.
"""

import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import pytest

from tests.support.builders.kraft_disks import tree
from tests.support.kafka.wire import describe_topics
from tests.support.machine import wait_until
from tests.support.scenarios import kraft_restore

FATES = ("running", "stopped", "killed", "lagging", "wiped")
IN_CI = (7, 9, 31)
SEEDS = range(48)


@dataclass(frozen=True)
class Disaster:
    voters: int
    dynamic: bool
    fates: tuple
    """Of each broker. One that lags was `frozen` and runs again, or was `stopped early`."""
    stale: bool
    formatted: bool

    @classmethod
    def drawn(cls, chance):
        fates = chance.choices(FATES, k=chance.choice((2, 3)))
        if set(fates) == {"lagging"}:
            fates[0] = "killed"  # someone must lead while the others lag
        return cls(
            voters=chance.choice((1, 3)),
            dynamic=chance.random() < 0.5,
            fates=tuple(chance.choice(("frozen", "stopped early")) if f == "lagging" else f for f in fates),
            stale=chance.random() < 0.5,
            formatted=chance.random() < 0.25,
        )


class Scenario:
    def __init__(self, cluster, disaster, chance, folder):
        self.cluster, self.disaster, self.chance, self.folder = cluster, disaster, chance, folder
        self.store, self.plan = folder / "store", folder / "plan.json"
        self.acknowledged = defaultdict(list)
        self.assignments = {}

    def brokers(self, *fates):
        return [
            node
            for node, fate in zip(self.cluster.brokers, self.disaster.fates, strict=True)
            if fate in fates
        ]

    def up(self):
        return [node for node in self.cluster.brokers if node.alive and not node.paused]

    def create(self, topic, assignment):
        self.assignments[topic] = assignment
        self.cluster.create_topic(topic, assignment=assignment)

    def write(self):
        """To every partition that has a replica up."""
        up = self.up()
        for topic, assignment in self.assignments.items():
            for number, replicas in enumerate(assignment):
                if {node.id for node in up} & set(replicas):
                    start = len(self.acknowledged[topic])
                    values = [
                        f"<{topic}:{n}>".encode() for n in range(start, start + self.chance.randint(1, 9))
                    ]
                    servers = {"bootstrap.servers": ",".join(node.address() for node in up)}
                    kraft_restore.produce(self.cluster, topic, values, number, **servers)
                    self.acknowledged[topic] += values

    def wait_fenced(self, node):
        def fenced():
            views = [describe_topics(each.address()) for each in self.up()]
            return all(view and node.id not in {broker.node_id for broker in view.brokers} for view in views)

        self.cluster.wait_for(fenced, f"{node} to be fenced")

    def strike(self, daemon):
        cluster, ids = self.cluster, [node.id for node in self.cluster.brokers]
        for topic, size in (("orders", len(ids)), ("pairs", 2), ("single", 1)):
            self.create(topic, [self.chance.sample(ids, size) for _ in range(2)])
        self.write()
        kraft_restore.group_offset(cluster, commit=1)
        if self.disaster.stale:
            daemon.wait_synced()
            daemon.kill()
        for node in self.brokers("frozen", "stopped early"):
            node.pause() if node in self.brokers("frozen") else node.stop()
            self.wait_fenced(node)
            self.write()
        if self.disaster.stale:
            self.assignments["late"] = [self.chance.sample([node.id for node in self.up()], len(self.up()))]
            admin = {"bootstrap.servers": self.up()[0].address()}
            kraft_restore.create_topic(admin, "late", self.assignments["late"])
        self.write()
        for node in self.brokers("stopped"):
            node.stop()
        if not self.disaster.stale:
            daemon.wait_synced()
        for node in (*cluster.controllers, *self.brokers("wiped")):
            node.wipe()
        for node in self.brokers("killed"):
            node.kill()
        for node in self.brokers("frozen"):
            node.resume()
        if wiped := self.brokers("wiped"):
            cluster.format(wiped)

    def on_disk(self):
        segments = (path for node in self.cluster.brokers for path in node.log_dirs[0].glob("*/*.log"))
        return {value for path in segments for value in re.findall(rb"<\w+:\d+>", path.read_bytes())}

    def format_the_quorum(self, daemon):
        """As a launcher does. Each start of it raises its epoch, which decides what brokers make of it."""
        cluster = self.cluster
        kraft_restore.format_controllers(cluster)
        for _ in range(self.chance.randint(1, 3)):
            for node in cluster.controllers:
                node.kill()
                node.start()
            wait_until(cluster.try_quorum, "the formatted quorum", 200)
        restarted = [node for node in cluster.brokers if not node.alive and self.chance.random() < 0.7]
        for node in restarted:
            node.start()
        with suppress(AssertionError):  # one whose epoch is above the quorum's never gets that far
            wait_until(lambda: all(node.ready or node.crashed for node in restarted), "the brokers", 25)
        if not self.disaster.stale:
            daemon.wait_synced()

    def restore(self, *options):
        first, *others = self.cluster.controllers
        result = kraft_restore.restore(self.store, first, "--plan", self.plan, "--json", *options)
        for node in others:
            kraft_restore.restore(self.store, node, "--plan", self.plan)
        return result

    def follow_the_runbook_for_a_formatted_quorum(self):
        cluster, spare = self.cluster, self.folder / "spare"
        first = cluster.controllers[0]
        refused = kraft_restore.restore(
            self.store, first, "--plan", self.plan, "--json", "--to", spare, status=1
        )
        assert kraft_restore.codes(refused.json["refusals"]) == ["quorum_formatted"]
        assert not spare.exists() and not self.plan.exists() and not tree(self.store / "restore-plans")
        for node in cluster.nodes:
            node.kill()
        for node in cluster.controllers:
            node.wipe()
        result = self.restore("--timeline", 1, *(f"--salvage={node.log_dirs[0]}" for node in cluster.brokers))
        kraft_restore.run_renames(result.err)
        return result

    def restore_by_hand(self, daemon):
        result = (
            self.follow_the_runbook_for_a_formatted_quorum() if self.disaster.formatted else self.restore()
        )
        daemon.kill()
        for each in result.json["plan"]["restarts"]:
            for node in each["brokers"]:
                self.cluster.node(node).kill()
        start_all(self.cluster, self.chance)
        kraft_restore.finish(self.cluster, "--store", self.store, "--plan", self.plan, wait="120s")
        return result.json["plan"]

    def recover(self, launcher):
        """Every node that is down is launched, and the operator does only what the command asks for."""
        cluster = self.cluster
        launcher.launch([node for node in cluster.nodes if not node.alive])
        operator, obeyed = launcher.recover("--json", "--yes"), set()

        def obey():
            text = " ".join(operator.text.split())
            asked = re.findall(r"Waiting for node ([\d, ]+)\.", text)[-1:]
            for node in (cluster.node(int(each)) for names in asked for each in names.split(",")):
                step = launcher.steps.get(node.id)
                if node not in obeyed and (step is None or "is intact" in step.text):
                    obeyed.add(node)
                    launcher.launch([node], "--replace")
            for node in (cluster.node(int(each)) for each in re.findall(r"(\d+) MUST BE RESTARTED", text)):
                if node not in obeyed and cluster.try_quorum():
                    obeyed.add(node)
                    launcher.launch([node])
            launcher.launch([node for node in cluster.brokers if node.crashed])
            return operator.process.poll() is not None

        operator.wait_for(obey, "the recovery")
        return operator.result()

    def served(self):
        found = describe_topics(self.cluster.brokers[0].address(), *self.assignments).topics
        topics = {topic.name for topic in found if not topic.error_code}
        return {
            value
            for topic, assignment in self.assignments.items()
            if topic in topics
            for value in kraft_restore.consume(self.cluster, topic, len(assignment))
        }


def start_all(cluster, chance):
    """Controllers first: a broker of Kafka 3.9.0 that starts during an election may never find the leader."""
    for nodes in (cluster.controllers, cluster.brokers):
        for node in chance.sample(nodes, len(nodes)):
            if not node.alive:
                node.start()
        wait_until(cluster.try_quorum, "a leader", 200)


def case(seed, by_hand):
    marks = () if by_hand and seed in IN_CI else pytest.mark.long
    release = "kafka_dist" if seed % 2 else "oldest_kafka_dist"
    return pytest.param(
        seed, release, by_hand, marks=marks, id=f"seed {seed}{'' if by_hand else ' by recover'}"
    )


@pytest.mark.parametrize(
    ("seed", "release", "by_hand"), [case(seed, by_hand) for by_hand in (True, False) for seed in SEEDS]
)
def test_every_acknowledged_record_on_a_surviving_disk_is_served(
    seed, release, by_hand, request, cluster_factory, daemon_factory, launcher_factory, tmp_path
):
    chance = random.Random(seed)
    print(disaster := Disaster.drawn(chance))
    shape = {"controllers": disaster.voters, "brokers": len(disaster.fates), "dynamic": disaster.dynamic}
    cluster = cluster_factory(request.getfixturevalue(release), start=False, **shape)
    cluster.format()
    start_all(cluster, random.Random(seed))
    cluster.wait_ready()
    scenario = Scenario(cluster, disaster, chance, tmp_path)
    daemon = daemon_factory(kraft_restore.sidecar(cluster.controllers[0], scenario.store))
    scenario.strike(daemon)
    owed = scenario.on_disk() & {value for values in scenario.acknowledged.values() for value in values}

    if disaster.formatted:
        scenario.format_the_quorum(daemon)
    if by_hand:
        plan = scenario.restore_by_hand(daemon)
    else:
        daemon.kill()
        plan = scenario.recover(launcher_factory(cluster, store=scenario.store)).json["plan"]
    # The first restart of a wiped broker is when a wrong election shows.
    for node in scenario.brokers("wiped")[:1]:
        node.kill()
        cluster.start()
        if by_hand:
            kraft_restore.check(scenario.store, scenario.plan, cluster)

    late = {value for value in owed if value.startswith(b"<late:")}
    if late and by_hand and not disaster.formatted and "running" not in disaster.fates:
        # Only stopped brokers knew the topic, and nothing can ask those. It is set aside, and not erased.
        assert "tail_unseen" in kraft_restore.codes(plan["warnings"]) and late <= scenario.on_disk()
        folders = (f"--salvage={node.log_dirs[0]}" for node in cluster.brokers)
        assert (
            "late-0." in kraft_restore.check(scenario.store, scenario.plan, cluster, *folders, status=1).out
        )
        owed -= late
    assert owed <= scenario.served()
    if set(disaster.fates) != {"wiped"}:
        assert kraft_restore.group_offset(cluster) == 1
    live = describe_topics(cluster.brokers[0].address(), "orders").topics[0].partitions
    orders = {each.partition_index: list(each.replica_nodes) for each in live}
    assert orders == dict(enumerate(scenario.assignments["orders"]))
