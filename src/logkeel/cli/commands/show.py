"""`logkeel show`."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from logkeel.archive.objects.header import shown_id
from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AboutTopic,
    AsJson,
    At,
    BeforeOffset,
    DropOffsets,
    ReplayFrom,
    ShowSecrets,
    TimelineNumber,
    dropped_offsets,
    point_of,
)
from logkeel.cli.output import print_json, print_table, progress_bar, say, warn
from logkeel.errors import UsageError
from logkeel.formats.log_kinds import METADATA_LOG, is_replayable
from logkeel.metadata.describe.manifest import manifest
from logkeel.metadata.describe.views import Json, acl_covers
from logkeel.replay.kraft_point import cluster_at

HELP = Help(
    groups={
        "Which moment": "--at --before-offset --timeline",
        "What to show": "--topic",
        "If the KRaft log is faulty": "--drop-offset --replay-from",
    },
    examples="""
        logkeel show --store s3://my-bucket/prod --at '1h ago' --topic orders
    """,
)


async def command(
    invocation: Invocation,
    log: Annotated[
        str | None,
        typer.Argument(
            metavar="[LOG]",
            help="kraft or metadata. Default: kraft, or metadata if only that is being backed up.",
        ),
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    topic: AboutTopic = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    show_secrets: ShowSecrets = False,
    as_json: AsJson = False,
) -> None:
    """Show the cluster as it was at one moment: nodes, topics and their ids, configs, ACLs, users and quotas.

    It reads only the backup, so it works when Kafka does not.
    """
    if log is not None and not is_replayable(log):
        raise UsageError(
            "only the kraft log and the metadata log have a state to show; try `logkeel history` or "
            "`logkeel export`"
        )
    point = point_of(timeline, at, before_offset)
    async with invocation.backup() as backup:
        with progress_bar() as bar:
            cluster = await cluster_at(
                backup,
                point,
                bar,
                log=log,
                skip_offsets=dropped_offsets(drop_offset),
                replay_from=replay_from,
            )
    for warning in (*cluster.warnings, *(f"polling {each.reason}" for each in cluster.unseen)):
        warn(f"warning: {warning}")
    content = manifest(cluster.state, show_secrets=show_secrets)
    if topic is not None:
        content = _only(topic, content)
    if as_json:
        print_json(cluster.as_json() | content)
        return
    asked = "" if point.at is None else f" as of {format_time(point.at)}"
    say(f"Cluster {shown_id(cluster.timeline.info.identity.cluster_id)}{asked}: {cluster.describe()}")
    polled = cluster.timeline.info.log == METADATA_LOG
    if topic is None:
        _print_nodes(content, polled=polled)
    _print_topics(content, partitions=topic is not None)
    _print_access(content)
    if polled:
        say(
            "\nThis was polled from the brokers. They tell no passwords, secret configs, controllers or "
            "delegation tokens."
        )


def _only(name: str, content: Json) -> Json:
    topics = {topic["name"]: topic for topic in content["topics"]}
    if name not in topics:
        close = difflib.get_close_matches(name, topics, n=3)
        hint = f"there is {', '.join(close)}" if close else "`logkeel history` tells if it was deleted"
        raise UsageError(f"there is no topic {name!r} at this point; {hint}")
    return {
        "topics": [topics[name]],
        "configs": [
            x for x in content["configs"] if (x["resource_type"], x["resource_name"]) == ("topic", name)
        ],
        "acls": [acl for acl in content["acls"] if acl_covers(acl, name)],
    }


def _print_nodes(content: Json, *, polled: bool) -> None:
    version = content["metadata_version"]
    features = content["features"] | ({} if polled else {"kraft.version": content["kraft_version"]})
    if version["level"]:
        features["metadata.version"] = f"{version['level']} ({version['release'] or 'unknown release'})"
    _section("Features", ("NAME", "LEVEL"), sorted(features.items()))
    voters = ((x["id"], x["directory_id"], _endpoints(x)) for x in content["voters"] or ())
    _section("Voters", ("ID", "DIRECTORY ID", "ENDPOINTS"), voters)
    _section("Controllers", ("ID", "ENDPOINTS"), ((x["id"], _endpoints(x)) for x in content["controllers"]))
    brokers = (
        (x["id"], _broker_state(x), "-" if polled else x["epoch"], x["rack"] or "-", _endpoints(x))
        for x in content["brokers"]
    )
    _section("Brokers", ("ID", "STATE", "EPOCH", "RACK", "ENDPOINTS"), brokers)


def _print_topics(content: Json, *, partitions: bool) -> None:
    topics = (
        (
            topic["name"],
            topic["id"],
            topic["partition_count"],
            _listed(sorted({len(x["replicas"]) for x in topic["partitions"]})),
            sum(x["leader"] < 0 for x in topic["partitions"]),
            sum(len(x["isr"]) < len(x["replicas"]) for x in topic["partitions"]),
        )
        for topic in content["topics"]
    )
    _section("Topics", ("NAME", "ID", "PARTITIONS", "REPLICAS", "LEADERLESS", "UNDER-REPLICATED"), topics)
    if partitions:
        lists = ("replicas", "isr", "eligible_leader_replicas")
        rows = (
            (
                x["partition"],
                "none" if x["leader"] < 0 else x["leader"],
                x["leader_epoch"],
                *(_listed(x[name]) for name in lists),
            )
            for x in content["topics"][0]["partitions"]
        )
        _section("Partitions", ("PARTITION", "LEADER", "EPOCH", "REPLICAS", "ISR", "ELR"), rows)
    configs = (
        (x["resource_type"], x["resource_name"] or "(default)", name, value)
        for x in content["configs"]
        for name, value in x["values"].items()
    )
    _section("Configs", ("TYPE", "RESOURCE", "NAME", "VALUE"), configs)


def _print_access(content: Json) -> None:
    fields = (
        "principal",
        "permission",
        "operation",
        "resource_type",
        "resource_name",
        "pattern_type",
        "host",
    )
    _section(
        "ACLs",
        ("PRINCIPAL", "PERMISSION", "OPERATION", "TYPE", "RESOURCE", "PATTERN", "HOST"),
        ([acl[field] for field in fields] for acl in content["acls"]),
    )
    users = ((x["user"], x["mechanism"], x["iterations"]) for x in content.get("scram_credentials", ()))
    _section("SCRAM users", ("USER", "MECHANISM", "ITERATIONS"), users)
    quotas = (
        (
            _listed(f"{kind}={'(default)' if who is None else who}" for kind, who in x["entity"].items()),
            *quota,
        )
        for x in content.get("quotas", ())
        for quota in x["values"].items()
    )
    _section("Quotas", ("ENTITY", "NAME", "VALUE"), quotas)
    tokens = (
        (x["id"], x["owner"], format_time(x["expiration_timestamp"]))
        for x in content.get("delegation_tokens", ())
    )
    _section("Delegation tokens", ("ID", "OWNER", "EXPIRES"), tokens)
    if content.get("next_producer_id"):
        say(f"\nNext producer id: {content['next_producer_id']}")


def _section(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if listed := list(rows):
        say(f"\n{title} ({len(listed)})")
        print_table(headings, listed, indent="  ")


def _broker_state(broker: Json) -> str:
    return "fenced" if broker["fenced"] else "stopping" if broker["in_controlled_shutdown"] else "active"


def _endpoints(node: Json) -> str:
    return _listed(f"{x['listener']}://{x['host']}:{x['port']}" for x in node["endpoints"])


def _listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items)) or "-"
