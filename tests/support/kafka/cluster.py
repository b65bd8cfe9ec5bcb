"""A real KRaft cluster on loopback, of any shape. docs/internals/testing.md shows how to use it."""

import time
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic
from kio.schema.errors import ErrorCode

from tests.support.kafka.churn import Churn
from tests.support.kafka.node import BROKER, CONTROLLER, Node
from tests.support.kafka.wire import (
    Connection,
    describe_quorum,
    describe_topics,
    high_watermarks,
    kafka_id,
    quota_request,
)
from tests.support.machine import wait_until

AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
NEVER_FENCED = {"broker.session.timeout.ms": 120_000}
"""For a broker that is never restarted. A stall must not cost its partitions their leader and their epoch."""
PATIENCE = 240


class Cluster:
    """Entering starts it and waits until it is ready; leaving kills it.

    `combined`, `controllers` and `brokers` are each a count or a list of node ids. Counted ids run from 1,
    and from 101 for dedicated brokers. `listeners` and `controller_listeners` map the names of further
    listeners to their security protocols. The harness itself speaks plaintext to PLAINTEXT and CONTROLLER.
    """

    def __init__(
        self,
        dist,
        root,
        *,
        combined=0,
        controllers=0,
        brokers=0,
        dynamic=False,
        properties=None,
        node_properties=None,
        listeners=None,
        controller_listeners=None,
        log_dirs=1,
        format_args=(),
        cluster_id=None,
    ):
        self.dist = dist
        self.root = Path(root).resolve()
        self.dynamic = dynamic
        self.properties = dict(properties or {})
        self.listeners = {"PLAINTEXT": "PLAINTEXT"} | (listeners or {})
        self.controller_listeners = {"CONTROLLER": "PLAINTEXT"} | (controller_listeners or {})
        self.format_args = tuple(format_args)
        self.cluster_id = kafka_id() if cluster_id is None else cluster_id
        self.nodes = []
        self._nodes_made = 0
        self._last_leader_id = None
        self._admin = None
        self._unanswered = []
        shapes = (
            (combined, (BROKER, CONTROLLER), 1),
            (controllers, (CONTROLLER,), 1),
            (brokers, (BROKER,), 101),
        )
        for ids, roles, lowest in shapes:
            first = max([lowest, *(node.id + 1 for node in self.nodes)])
            for node_id in range(first, first + ids) if isinstance(ids, int) else ids:
                self.add_node(
                    node_id,
                    *roles,
                    log_dirs=log_dirs if BROKER in roles else 1,
                    properties=(node_properties or {}).get(node_id),
                )

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._admin = None
        while self._unanswered:
            self._unanswered.pop().close()
        for node in self.nodes:
            node.kill()

    # Nodes

    @property
    def controllers(self):
        return [node for node in self.nodes if node.is_controller]

    @property
    def brokers(self):
        return [node for node in self.nodes if node.is_broker]

    def node(self, node_id):
        return {node.id: node for node in self.nodes}[node_id]

    def add_node(self, node_id, *roles, log_dirs=1, properties=None):
        """A new node with empty disks and new ports, not started. Roles are "controller" and "broker"."""
        if any(node.id == node_id for node in self.nodes):
            raise AssertionError(f"there is a node {node_id} already")
        self._nodes_made += 1
        home = self.root / f"node-{node_id}"
        if home.exists():
            home = self.root / f"node-{node_id}.{self._nodes_made}"
        node = Node(self, node_id, roles, home=home, log_dirs=log_dirs, properties=properties or {})
        self.nodes.append(node)
        return node

    def remove_node(self, node):
        """Kill a node and leave it out of the others' configuration from their next start. Its disks stay."""
        node.kill()
        self.nodes.remove(node)

    @property
    def bootstrap_servers(self):
        return self.addresses("PLAINTEXT")

    @property
    def bootstrap_controllers(self):
        return self.addresses("CONTROLLER")

    def addresses(self, listener):
        """Every node's `host:port` for a listener, joined by commas."""
        return ",".join(node.address(listener) for node in self.nodes if listener in node.ports)

    # Starting

    def format(self, nodes=None, *args):
        """Format with Kafka's StorageTool, in one JVM.

        Controllers of a dynamic quorum become its first voters only when all are formatted together, with
        `nodes` left out.
        """
        founding = nodes is None
        nodes = self.nodes if founding else nodes
        args = (*self.format_args, *args)
        quorum_args = []
        if self.dynamic and not {"--standalone", "--initial-controllers"} & set(args):
            voters = ",".join(
                f"{node.id}@{node.controller_address}:{kafka_id()}" for node in self.controllers
            )
            quorum_args = ["--initial-controllers", voters] if founding else ["--no-initial-controllers"]
        commands = []
        for node in nodes:
            commands += ["format", f"--cluster-id={self.cluster_id}", "--config", node.write_config(), *args]
            commands += [*(quorum_args if node.is_controller else ()), ";"]
            node.needs_format = False
        nodes[0].dist.run("FormatAll", *commands)

    def start(self, wait=True):
        """Start every node that is down, after formatting those that are new and have empty disks."""
        new = [node for node in self.nodes if node.needs_format and not node.metadata_log_dir.exists()]
        if new:
            self.format(None if new == self.nodes else new)
        for node in self.nodes:
            if not node.alive:
                node.start()
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self, quorum=True):
        """Wait until every running node serves and a leader has committed.

        With `quorum=False` it reads only the nodes' logs, which suits a cluster with no plaintext listener.
        """
        self.wait_for(lambda: all(node.ready for node in self._running(self.nodes)), "the nodes to start")
        if quorum:
            self.quorum()
            # A broker reports its start before it applies its own unfencing. librdkafka, told then that
            # there is no broker, does not ask again for minutes.
            self.wait_for(self._brokers_know_each_other, "the brokers to list each other")

    def wait_for(self, condition, what, timeout=PATIENCE):
        """`wait_until`, but it fails at once when a node exits by itself, and shows the nodes' logs."""
        deadline = time.monotonic() + timeout

        def checked():
            value = condition()
            if crashed := [node for node in self.nodes if node.crashed]:
                raise AssertionError(f"{crashed} exited during the wait for {what}\n{_tails(crashed)}")
            if not value and time.monotonic() > deadline:
                raise AssertionError(f"gave up waiting for {what}\n{_tails(self.nodes)}")
            return value

        return wait_until(checked, what, timeout=float("inf"))

    @staticmethod
    def _running(nodes):
        return [node for node in nodes if node.alive and not node.paused]

    # The quorum

    def try_quorum(self):
        """The quorum as its leader sees it, or None if there is no leader now."""
        for node in sorted(self._running(self.controllers), key=lambda node: node.id != self._last_leader_id):
            if quorum := describe_quorum(node.controller_address, release=node.dist.release):
                self._last_leader_id = quorum.leader_id
                return quorum
        return None

    def quorum(self):
        return self.wait_for(self.try_quorum, "a leader")

    def leader(self):
        return self.node(self.quorum().leader_id)

    def followers(self):
        leader = self.leader()
        return [node for node in self.controllers if node is not leader]

    def wait_caught_up(self):
        """Wait until every running node has fetched all that is committed now. Returns the quorum."""
        target = self.quorum().high_watermark

        def caught_up():
            if not (quorum := self.try_quorum()):
                return None
            # A node with a new disk is listed twice for a while, once with a stale offset.
            replicas = (*quorum.voters.items(), *quorum.observers.items())
            there = {node_id for node_id, replica in replicas if replica.log_end_offset >= target}
            return all(node.id in there for node in self._running(self.nodes)) and quorum

        return self.wait_for(caught_up, f"every node to reach offset {target}")

    # Metadata changes that need no broker

    def change_metadata(self, *names):
        """Commit a quota for each client id, or for a new one. Returns the last id."""
        names = names or (f"change-{kafka_id()}",)
        self.wait_for(lambda: self.try_change_metadata(*names), "a metadata change to commit")
        return names[-1]

    def try_change_metadata(self, *names):
        """Whether the change was acknowledged. One that was not may still commit."""
        quorum = self.try_quorum()
        leaders = [node for node in self.controllers if quorum and node.id == quorum.leader_id]
        if not leaders:
            return False
        try:
            with Connection(leaders[0].controller_address) as connection:
                reply = connection.call(quota_request(*names))
        except OSError:
            return False
        errors = {entry.error_code for entry in reply.entries} - {ErrorCode.none}
        if errors - {ErrorCode.not_controller, ErrorCode.request_timed_out, ErrorCode.unknown_server_error}:
            raise AssertionError(f"the controller refused a change: {reply}")
        return not errors

    def send_change(self, node, name=None):
        """Send a change to one controller without awaiting the reply. Returns its client id."""
        name = name or f"unanswered-{kafka_id()}"
        connection = Connection(node.controller_address)
        self._unanswered.append(connection)
        connection.send(quota_request(name))
        return name

    def churn(self, interval=0.05):
        return Churn(self, interval)

    # Brokers

    def admin(self):
        """The cluster's AdminClient. It is kept here, since its futures fail once it is collected."""
        if self._admin is None or self._admin[0] != self.bootstrap_servers:
            config = {
                "bootstrap.servers": self.bootstrap_servers,
                "log_level": 0,
                "allow.auto.create.topics": False,
                "reconnect.backoff.max.ms": 500,
                "topic.metadata.refresh.interval.ms": 2000,
            }
            self._admin = (self.bootstrap_servers, AdminClient(config))
        return self._admin[1]

    def create_topic(self, name=None, partitions=1, replication_factor=1, config=None, assignment=None):
        """Create a topic, and wait until its leaders serve and are known to all. Returns its name."""
        name = name or f"topic-{kafka_id()}"
        config = {key: str(value) for key, value in (config or {}).items()}
        if assignment:
            topic = NewTopic(name, len(assignment), replica_assignment=assignment, config=config)
        else:
            topic = NewTopic(name, partitions, replication_factor, config=config)
        self.admin().create_topics([topic], operation_timeout=100, request_timeout=120)[name].result()
        self.wait_for(lambda: self._brokers_serve(name), f"the leaders of {name}")
        return name

    def delete_topic(self, name):
        """Delete a topic, and wait until every running broker has forgotten it."""
        self.admin().delete_topics([name], operation_timeout=100, request_timeout=120)[name].result()
        self.wait_for(lambda: self._brokers_lack(name), f"the deletion of {name}")

    def wait_applied(self):
        """Wait until every running broker obeys the configs, ACLs and passwords that are committed now.

        A broker reports a change before it acts on it, but it is done with one before it reports the next.
        """
        self.delete_topic(self.create_topic())

    def wait_for_end(self, topic, end, partition=0):
        """Wait for a high watermark. A transaction's marker is written after its producer is answered."""

        def reached():
            addresses = (node.address() for node in self._running(self.brokers))
            return any(high_watermarks(each, topic, [partition]) == {partition: end} for each in addresses)

        self.wait_for(reached, f"{topic}-{partition} to end at {end}")

    def views(self, *topics):
        """Each running broker's Metadata reply, or None where it does not answer."""
        return [describe_topics(node.address(), *topics) for node in self._running(self.brokers)]

    def _brokers_know_each_other(self):
        running = {(node.id, node.ports["PLAINTEXT"]) for node in self._running(self.brokers)}
        return all(
            view and running <= {(broker.node_id, broker.port) for broker in view.brokers}
            for view in self.views()
        )

    def _brokers_serve(self, name):
        def serves(node):
            view = describe_topics(node.address(), name)
            if not view or view.topics[0].error_code:
                return False
            leaders = {part.partition_index: part.leader_id for part in view.topics[0].partitions}
            # A broker names itself the leader before it has made the log, and refuses requests meanwhile.
            own = {index for index, leader in leaders.items() if leader == node.id}
            return min(leaders.values()) >= 0 and high_watermarks(node.address(), name, own).keys() == own

        return all(map(serves, self._running(self.brokers)))

    def _brokers_lack(self, name):
        unknown = ErrorCode.unknown_topic_or_partition
        return all(view and view.topics[0].error_code == unknown for view in self.views(name))


def _tails(nodes):
    return "\n".join(node.log_tail() for node in nodes)
