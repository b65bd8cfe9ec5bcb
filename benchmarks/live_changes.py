"""Undoing and cloning at scale, beside an admin client that already knows what to send."""

import json
import time

from confluent_kafka import admin as a

from benchmarks.rig import measure, report
from tests.support.cli import COMMAND, logkeel
from tests.support.kafka.admin import results
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED
from tests.support.kafka.controller_logs import moment_between_changes

TARGET_SECONDS = 30
PER_REQUEST = 1000


def _cluster(rig):
    return rig.cluster(combined=1, properties=AUTHORIZER | NEVER_FENCED)


def _timed(send, items):
    began = time.monotonic()
    for start in range(0, len(items), PER_REQUEST):
        results(send(items[start : start + PER_REQUEST], request_timeout=300))
    return time.monotonic() - began


def _backed_up(rig, cluster):
    store, node = rig.new_folder(), cluster.node(1)
    source = ["--metadata-log-dir", node.metadata_log_dir, "--bootstrap-controllers", node.controller_address]
    logkeel("run", "--once", "--store", store, *source)
    return store


def _report(label, cost, baseline):
    figure = (
        f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of its own processor time, {cost.peak_mib:.0f} MiB; "
        f"the bare requests take {baseline:.1f} s"
    )
    report(label, figure, f"{TARGET_SECONDS} s", cost.seconds < TARGET_SECONDS)


def undo_acls(rig):
    cluster, count = _cluster(rig), rig.scaled(10_000)
    literal, allow = a.ResourcePatternType.LITERAL, a.AclPermissionType.ALLOW
    bindings = [
        a.AclBinding(
            a.ResourceType.TOPIC, f"topic-{n}", literal, f"User:{n % 100}", "*", a.AclOperation.READ, allow
        )
        for n in range(count)
    ]
    baseline = _timed(cluster.admin().create_acls, bindings)
    since = moment_between_changes(cluster) + 1

    def of(user):
        anything = (a.AclOperation.ANY, a.AclPermissionType.ANY)
        return a.AclBindingFilter(a.ResourceType.ANY, None, a.ResourcePatternType.ANY, user, None, *anything)

    for user in range(100):
        results(cluster.admin().delete_acls([of(f"User:{user}")], request_timeout=300))
    cluster.wait_applied()
    where = ["--store", _backed_up(rig, cluster), "--bootstrap-servers", cluster.bootstrap_servers]
    cost = measure([*COMMAND, "undo", *where, "--since", since, "--yes"])
    assert len(cluster.admin().describe_acls(of(None), request_timeout=300).result()) == count
    _report(f"undoing {count} deletions of ACLs", cost, baseline)


def clone_topics(rig):
    source, count = _cluster(rig), rig.scaled(2000)
    config = {"retention.ms": "86400000", "max.message.bytes": "2000000"}
    topics = [a.NewTopic(f"topic-{n}", 1, 1, config=config) for n in range(count)]
    began = time.monotonic()
    _timed(source.admin().create_topics, topics)
    source.wait_for(lambda: len(source.admin().list_topics(timeout=300).topics) == count, "the topics")
    baseline = time.monotonic() - began
    store = _backed_up(rig, source)
    source.close()
    target = _cluster(rig)
    where = ["--store", store, "--bootstrap-servers", target.bootstrap_servers]
    cost = measure([*COMMAND, "restore", "metadata", *where, "--yes"])
    assert not json.loads(logkeel("diff", "--live", "--json", *where).out)["changes"]
    _report(f"cloning {count} topics", cost, baseline)
