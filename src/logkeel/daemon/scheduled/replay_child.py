"""The child process of replay_process.py: one job in, one result out."""

import asyncio
import os
import pickle
import sys
import threading
from contextlib import suppress
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.daemon.scheduled.replay_process import ReplayFailure, ReplayJob, ReplayResult
from logkeel.errors import BackupDamaged, LogkeelError, MalformedData, StoreError, UnsupportedVersion
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.inspection.coverage.controller_topics import controller_topics
from logkeel.retention.replay_guard import guard_prune, replay_round
from logkeel.stores.opening import open_store


async def run(job: ReplayJob) -> ReplayResult:
    store = await open_store(job.store)
    try:
        timeline = Backup(store, [KafkaFraming()], job.keyring).timeline(job.timeline)
        timeline.damage.update(job.damage)
        catalog = await timeline.scan()
        topics = None
        if job.prune_behind is None:
            state = await replay_round(timeline, catalog, job.state, job.budget)
            with suppress(BackupDamaged, MalformedData, UnsupportedVersion):  # verification reports these
                topics = await controller_topics(timeline)
        else:
            state = await guard_prune(timeline, catalog, job.prune_behind, job.state)
        return ReplayResult(state=state, damage=timeline.damage, topics=topics)
    finally:
        await store.close()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    try:
        job: ReplayJob = pickle.load(sys.stdin.buffer)
    except EOFError:
        sys.exit(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(OSError):  # Kafka and the daemon come first, for the processor and for memory
        os.nice(10)
        Path("/proc/self/oom_score_adj").write_text("1000")
    result: ReplayResult | ReplayFailure
    try:
        result = asyncio.run(run(job))
    except LogkeelError as error:
        result = ReplayFailure(message=str(error), by_store=isinstance(error, StoreError))
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(pickle.dumps(result))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
