"""Comparing a backed-up controller log with the files that Kafka wrote."""

import tempfile
from pathlib import Path

from logkeel.formats.kafka_batch import walk
from tests.inspection.backups import run


def log_of(folder):
    return b"".join(path.read_bytes() for path in sorted(Path(folder).rglob("*.log")))


def end_of(log):
    return max((header.end_offset for header, _ in walk(log)), default=0)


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
