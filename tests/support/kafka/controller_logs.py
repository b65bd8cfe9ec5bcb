"""Comparing a backed-up controller log with the files that Kafka wrote."""

import tempfile
import time
from pathlib import Path

from logkeel.formats.kafka.batch import walk
from tests.support.builders.backups import run
from tests.support.builders.metadata_logs import log_of


def end_of(log):
    return max((header.end_offset for header, _ in walk(log)), default=0)


def moment_between_changes(cluster):
    """Now, in ms, for `--at`: every earlier change is inside that cut, and every later one outside.

    A change takes the timestamp of its batch, which a no-op may have opened earlier. So this waits until a
    batch from after the moment is in the log.
    """
    now, node = int(time.time() * 1000), cluster.leader()

    def passed():
        batches = walk(node.metadata_log_bytes(), allow_torn_tail=True)
        return any(header.max_timestamp > now for header, _ in batches)

    cluster.wait_for(passed, "a later batch")
    return now


def exported_log(*options):
    """The log that `logkeel export kraft` writes, given options that name the store."""
    with tempfile.TemporaryDirectory() as folder:
        run("export", "kraft", "--format", "segments", "--to", Path(folder, "export"), *options)
        return log_of(folder)


def sidecar_config(cluster, node, store, **sections):
    return {
        "store": store,
        "kafka": {"bootstrap_controllers": cluster.bootstrap_controllers},
        "kraft": {"metadata_log_dir": node.metadata_log_dir},
        **sections,
    }
