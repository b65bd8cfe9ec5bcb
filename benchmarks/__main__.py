"""Print each figure beside its baseline from the same run. Run it on an idle machine."""

import argparse
import compileall
import shutil

from benchmarks import (
    age,
    bulk_controller,
    bulk_topic,
    cut,
    lag,
    large_cluster,
    live_changes,
    many_topics,
    outage,
    polling,
    recovery,
    sidecars,
    start,
    topic_traffic,
    traffic,
    ui,
)
from benchmarks.rig import rigged
from tests.support.machine import ROOT

CASES = {
    "isolated": lag.isolated_changes,
    "busy": lag.busy_logs,
    "sidecars": sidecars.three_sidecars,
    "outage": outage.store_outage,
    "large-topic": bulk_topic.large_topic,
    "topic-shapes": bulk_topic.topic_shapes,
    "long-log": bulk_controller.long_controller_log,
    "large-cluster": large_cluster.large_cluster,
    "held-partitions": large_cluster.held_partitions,
    "cut": cut.million_transactions,
    "recovery": recovery.recovery,
    "undo": live_changes.undo_acls,
    "clone": live_changes.clone_topics,
    "wide-topic": many_topics.wide_topic,
    "idle-topics": many_topics.idle_topics,
    "busy-topics": many_topics.busy_topics,
    "thousand-topics": many_topics.thousand_topics,
    "drained-topics": many_topics.thousand_topics_drained,
    "two-daemons": many_topics.two_daemons,
    "polling": polling.many_definitions,
    "traffic": traffic.bytes_and_requests,
    "topic-bills": topic_traffic.topic_bills,
    "nothing-deleted": topic_traffic.nothing_deleted,
    "age": age.old_backup,
    "ui": ui.page_views,
    "help": start.help_time,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of sizes and durations, for a quick try")
    parser.add_argument("--peer", metavar="PATH", help="osodevops/kafka-backup, as a baseline for topics")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    if options.peer and not shutil.which(options.peer):
        parser.error(f"{options.peer} is not a program")
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installation does
    for name in options.cases or CASES:
        print(name, flush=True)
        with rigged(options.scale, options.peer) as rig:
            CASES[name](rig)


if __name__ == "__main__":
    main()
