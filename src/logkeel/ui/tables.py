"""A cluster's state as tables of text, from the manifest that `show` prints. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from logkeel.metadata.describe.manifest import manifest
from logkeel.metadata.describe.views import Json, Views, acl_covers
from logkeel.metadata.state.cluster import ClusterState, ConfigType, Topic
from logkeel.ui.changes import spoken

_ACL_FIELDS = (
    "principal",
    "permission",
    "operation",
    "resource_type",
    "resource_name",
    "pattern_type",
    "host",
)


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def matching(self, text: str) -> Sequence[Sequence[str]]:
        text = text.casefold()
        return [row for row in self.rows if text in " ".join(row).casefold()] if text else self.rows


def cluster_tables(state: ClusterState) -> dict[str, Table]:
    content = manifest(state)
    topics = (
        (x["name"], x["partition_count"], sorted({len(p["replicas"]) for p in x["partitions"]}), x["id"])
        for x in content["topics"]
    )
    configs = (
        (x["resource_type"], x["resource_name"] or "(default)", *setting)
        for x in content["configs"]
        for setting in x["values"].items()
    )
    quotas = (
        ({kind: "(default)" if who is None else who for kind, who in x["entity"].items()}, *quota)
        for x in content["quotas"]
        for quota in x["values"].items()
    )
    users = ((x["user"], x["mechanism"], x["iterations"]) for x in content["scram_credentials"])
    brokers = ((x["id"], x["fenced"], x["rack"], x["endpoints"]) for x in content["brokers"])
    return {
        "topics": _table("Topics", ("Name", "Partitions", "Replicas", "Id"), topics),
        "configs": _table("Configs", ("Type", "Resource", "Name", "Value"), configs),
        "acls": _acls(content["acls"]),
        "quotas": _table("Quotas", ("Entity", "Name", "Value"), quotas),
        "users": _table("Users", ("User", "Mechanism", "Iterations"), users),
        "brokers": _table("Brokers", ("Id", "Fenced", "Rack", "Endpoints"), brokers),
    }


def topic_tables(state: ClusterState, topic: Topic) -> dict[str, Table]:
    views = Views(show_secrets=False)
    configs = views.config_values(state.configs_of(ConfigType.TOPIC, topic.name))
    partitions = (
        (number, None if x.leader < 0 else x.leader, x.replicas, x.isr)
        for number, x in sorted(topic.partitions.items())
    )
    acls = map(views.acl, state.acls.values())
    return {
        "configs": _table("Configs", ("Name", "Value"), configs.items()),
        "partitions": _table("Partitions", ("Partition", "Leader", "Replicas", "In sync"), partitions),
        "acls": _acls(acl for acl in acls if acl_covers(acl, topic.name)),
    }


def _acls(acls: Iterable[Json]) -> Table:
    headings = ("Principal", "Permission", "Operation", "Type", "Resource", "Pattern", "Host")
    return _table("ACLs", headings, ([acl[name] for name in _ACL_FIELDS] for acl in acls))


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    return Table(title, headings, [tuple(map(spoken, row)) for row in rows])
