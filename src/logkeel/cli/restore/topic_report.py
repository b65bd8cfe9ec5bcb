"""The plan of `logkeel restore topic`, as text and as JSON."""

import shlex
from collections.abc import Mapping, Sequence

from logkeel.cli.output import count_of, format_size, printable, say, say_fitted
from logkeel.cli.restore.report import plan_document, print_entries, print_list
from logkeel.restore.entries import Entry
from logkeel.restore.topics.codes import WORDING
from logkeel.restore.topics.plan import TopicPlan

_MARKERS_PER_MINUTE = 150_000
_FILLER_PER_MINUTE = 40_000_000


def topic_document(plan: TopicPlan) -> dict[str, object]:
    return plan_document(_facts(plan), plan.edits, plan.warnings, WORDING, _steps(plan))


def topics_document(
    plans: Sequence[TopicPlan], edits: Sequence[Entry], warnings: Sequence[Entry]
) -> dict[str, object]:
    """The entries are those of the common cut."""
    steps = list(dict.fromkeys(step for plan in plans for step in _steps(plan)))
    topics = [topic_document(plan)["plan"] for plan in plans]
    return plan_document({"topics": topics}, edits, warnings, WORDING, steps)


def _steps(plan: TopicPlan) -> list[str]:
    return [*plan.profile.before, *plan.next_steps]


def _facts(plan: TopicPlan) -> dict[str, object]:
    origin, survey, filling = plan.origin, plan.origin.survey, plan.filling
    return {
        "cluster_id": plan.cluster_id,
        "topic": plan.name,
        "source_topic": origin.topic,
        "timeline": origin.timeline,
        "end_offsets": dict(origin.ends),
        "kind": plan.profile.code,
        "records": survey.records,
        "bytes": sum(survey.sizes.values()),
        "exact": survey.exact,
        "exists": plan.existing is not None,
        "records_held": plan.records_held,
        "partitions": origin.partitions,
        "replication_factor": plan.replication_factor,
        "preserve_offsets": filling is not None,
        "filled_offsets": filling.unused + sum(filling.deleted.values()) if filling else 0,
        "config": dict(plan.config.final),
        "config_changes": dict(plan.config_changes),
        "config_meanwhile": dict(plan.config.holds),
    }


def print_plans(plans: Sequence[TopicPlan], edits: Sequence[Entry], warnings: Sequence[Entry]) -> None:
    for plan in plans:
        print_plan(plan)
        say("")
    say(f"Together: {count_of(len(plans), 'topic')}, cut where `logkeel restore groups` cuts too.")
    print_entries(edits, warnings, WORDING)


def print_plan(plan: TopicPlan) -> None:
    origin, survey = plan.origin, plan.origin.survey
    records = f"{count_of(survey.records, 'record')}, {format_size(sum(survey.sizes.values()))}"
    rows = {
        "From": origin.description,
        "Kind": plan.profile.system,
        "Records": records if survey.exact else f"up to {records}; only committed ones are written",
        "Topic": _describe_target(plan),
        "Offsets": _describe_offsets(plan),
        "Config": _listed(plan.config.final) or "the cluster's defaults",
        "Changes": _listed(plan.config_changes),
        "Meanwhile": _listed(plan.config.holds),
    }
    say(f"Plan: restore topic {plan.name} into cluster {plan.cluster_id or '(no id)'}\n")
    for label, text in rows.items():
        if text:
            say_fitted(f"  {label + ':':<11}{printable(text)}")
    print_entries(plan.edits, plan.warnings, WORDING)
    print_list("Before you go on", plan.profile.before)
    print_list("Afterwards", plan.next_steps)


def _describe_target(plan: TopicPlan) -> str:
    factor = plan.replication_factor or "the cluster's default"
    shape = f"{count_of(plan.origin.partitions, 'partition')}, replication factor {factor}"
    if plan.existing is None:
        return f"will be created: {shape}"
    if plan.records_held:
        return (
            f"holds {count_of(plan.records_held, 'record')} of this restore, which will be resumed: {shape}"
        )
    growth = (
        f", and grows from {len(plan.existing.partitions)} to"
        if len(plan.existing.partitions) < plan.origin.partitions
        else ":"
    )
    return f"exists, is empty{growth} {shape}"


def _describe_offsets(plan: TopicPlan) -> str:
    filling = plan.filling
    if filling is None:
        return "numbered anew, without holes; --preserve-offsets keeps the original ones"
    if plan.origin.is_file:
        return "spaced as ksqlDB's transactions space them, and past every query number in the file"
    text, deleted = "preserved", sum(filling.deleted.values())
    if filling.unused:
        means = (
            "markers, which consumers never see" if filling.markers else "records that the registry ignores"
        )
        text += f"; {filling.unused} without a record are filled with {means}"
    if deleted:
        text += f"; the first {deleted} are filled and deleted"
    if minutes := filling.unused // _MARKERS_PER_MINUTE + deleted // _FILLER_PER_MINUTE:
        text += f" (this may take {count_of(minutes, 'minute')}; `logkeel restore cluster` needs no filling)"
    return text


def _listed(config: Mapping[str, str | None]) -> str:
    pairs = sorted(config.items())
    return " ".join(
        f"{key} (removed)" if value is None else shlex.quote(f"{key}={value}") for key, value in pairs
    )
