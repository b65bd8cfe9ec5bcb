"""Reaching a cluster with a client's properties file: by Kafka's own AdminClient, and by logkeel."""

from pathlib import Path

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import LogkeelError
from logkeel.kafka.controllers.quorum import QuorumClient

_SOURCE = Path(__file__).with_name("java") / "TryClientFiles.java"


def verdicts_of_java(dist, paths, jvm_flags=()):
    """For each file "ok", or the error."""
    done = dist.with_sources(_SOURCE).run("TryClientFiles", *paths, jvm_flags=jvm_flags)
    return done.stdout.splitlines()


async def verdict_of_logkeel(path):
    try:
        access = kafka_access(KafkaSettings(properties_file=path, connect_timeout=120))
        async with QuorumClient(access, timeout=120) as quorum:
            await quorum.describe()
    except LogkeelError as error:
        return str(error)
    return "ok"
