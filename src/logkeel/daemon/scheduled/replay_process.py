"""Replaying the KRaft log in a child process.

A large cluster's state takes hundreds of MiB and seconds of Python. In a child, neither holds up shipping,
and all of the memory goes back when it ends. The job travels over a pipe, for it holds keys and credentials.
"""

import asyncio
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass

from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.reading.timeline import Damage
from logkeel.errors import LogkeelError, StoreUnavailable
from logkeel.inspection.coverage.rules import ClusterTopics
from logkeel.inspection.verify.kraft_faults import GuardState
from logkeel.stores.options import StoreOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayJob:
    store: StoreOptions
    keyring: Keyring
    timeline: TimelineInfo
    damage: dict[str, Damage]
    state: GuardState
    budget: int
    prune_behind: int | None
    """The snapshot for the guard to judge. None asks for a scheduled replay."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayResult:
    state: GuardState
    damage: dict[str, Damage]
    topics: ClusterTopics | None = None
    """From a scheduled replay, unless the log's end cannot be read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayFailure:
    message: str
    by_store: bool


async def replay_in_child(job: ReplayJob) -> ReplayResult:
    try:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "logkeel.daemon.scheduled.replay_child"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the daemon's to handle
        )
    except OSError as error:
        raise LogkeelError(f"cannot start a process to replay the log: {error}") from None
    if child.stdin is None or child.stdout is None:
        raise LogkeelError("cannot reach the process that replays the log")
    try:
        child.stdin.write(pickle.dumps(job))  # the pipe stays open: its end tells the child to stop
        answer = await child.stdout.read()
        status = await child.wait()
    finally:
        child.stdin.close()
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if status or not answer:
        cause = "; it may have run out of memory" if status < 0 else ""
        raise LogkeelError(f"the process that replays the log ended with status {status}{cause}")
    result: ReplayResult | ReplayFailure = pickle.loads(answer)
    if isinstance(result, ReplayFailure):
        raise (StoreUnavailable if result.by_store else LogkeelError)(result.message)
    return result
