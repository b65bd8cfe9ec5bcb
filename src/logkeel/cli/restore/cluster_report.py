"""The plan of `logkeel restore cluster`, as text and as JSON."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from logkeel.cli.output import COMMAND_INDENT, format_size, print_table, say
from logkeel.cli.restore import kraft_report
from logkeel.cli.restore.plan_options import NextCommands
from logkeel.restore.cluster.codes import WORDING
from logkeel.restore.cluster.layout import METADATA_DIRECTORY
from logkeel.restore.cluster.plan import ClusterPlan, ClusterRestore, Node, Returns
from logkeel.restore.entries import Wording
from logkeel.restore.kraft.admission import Admission

_RETURNS = {
    Returns.ALL: "all of it",
    Returns.UNPROVEN: "not proved whole",
    Returns.UP_TO: "up to an offset",
    Returns.DEFINITION: "definition only",
    Returns.REBUILT: "rebuilt",
}


def print_plan(
    restore: ClusterRestore, admission: Admission, root: Path, *, quorum: str, whole: bool
) -> None:
    print_contents(restore, admission, quorum=quorum, whole=whole)
    say(f"\nNodes ({format_size(restore.plan.size)} of backed-up records in all)")
    nodes = ((node.id, _roles(node), _settings(node, root.absolute())) for node in restore.plan.nodes)
    print_table(("NODE", "ROLES", "DIRECTORIES"), nodes, indent="  ")


def print_contents(
    restore: ClusterRestore,
    admission: Admission,
    *,
    quorum: str | None,
    whole: bool,
    wording: Wording = WORDING,
) -> None:
    plan = restore.plan
    # No broker is left to give a verdict on.
    controllers = replace(admission.plan, brokers=(), stop_reasons=(), stops_all=False)
    kraft_report.print_plan(controllers, quorum=quorum, whole=whole, wording=wording)
    say("\nTopics (partition: offsets)")
    rows = ((topic.name, _RETURNS[topic.returns], topic.detail) for topic in plan.topics)
    print_table(("TOPIC", "RETURNS", "DETAIL"), rows, indent="  ")


def plan_document(
    restore: ClusterRestore, admission: Admission, steps: Sequence[str], wording: Wording = WORDING
) -> dict[str, object]:
    document = kraft_report.plan_document(admission, steps, wording)
    return document | {"cluster": TypeAdapter(ClusterPlan).dump_python(restore.plan, mode="json")}


def steps_of(restore: ClusterRestore, node_id: int | None, next_commands: NextCommands) -> list[str]:
    controllers = restore.controllers.plan
    tiered = any(topic.returns is Returns.REBUILT for topic in restore.plan.topics)
    steps = ["Deny deletes on the tiered bucket, until the check below has passed."] if tiered else []
    steps.append("Make sure that no node of the old cluster runs, or can start again.")
    if node_id is None:
        steps.append(
            "This command writes every node. Move each directory to its host, owned by Kafka's user."
        )
    else:
        steps.append(
            f"This command writes node {node_id}. On every other host, with a copy of the plan file:\n"
            f"{COMMAND_INDENT}{next_commands.on_node('N')}"
        )
    if controllers.request.voters:
        key = "controller.quorum.bootstrap.servers" if controllers.dynamic else "controller.quorum.voters"
        steps.append(f"On every controller and broker, set {key} to the new voters.")
    if tiered:
        steps.append(
            "Give every broker the old cluster's remote.log.* and plugin settings before its first start."
        )
    steps += [
        "Start the controllers and every broker, each on its restored directories. Format nothing"
        + (": a broker that starts empty deletes remote data." if tiered else "."),
        f"Check the cluster:\n{COMMAND_INDENT}{next_commands.after_start('--check')}",
    ]
    if tiered:
        steps.append("Allow deletes again, and put retention back with the commands that the check prints.")
    return steps


def print_retention(plan: ClusterPlan, servers: str) -> None:
    topics = [topic for topic in plan.topics if topic.retention]
    if topics:
        say("\nRetention is off for tiered topics. These put it back; Kafka then deletes what has expired:")
    for topic in topics:
        words = ["kafka-configs.sh", "--bootstrap-server", servers, "--alter", "--entity-type", "topics"]
        words.append(f"--entity-name={topic.name}")
        if values := [f"{key}={value}" for key, value in topic.retention.items() if value is not None]:
            words += ["--add-config", ",".join(values)]
        if defaults := [key for key, value in topic.retention.items() if value is None]:
            words += ["--delete-config", ",".join(defaults)]
        say(f"  {shlex.join(words)}")


def _roles(node: Node) -> str:
    return ",".join(
        role for role, has in (("broker", node.is_broker), ("controller", node.is_controller)) if has
    )


def _settings(node: Node, root: Path) -> str:
    paths = [str(node.path(root, directory)) for directory in node.directories]
    if node.directories[0].name == METADATA_DIRECTORY:
        return f"metadata.log.dir={paths[0]} log.dirs={','.join(paths[1:])}"
    return f"log.dirs={','.join(paths)}"
