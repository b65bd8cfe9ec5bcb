"""The drill's directory and its child process, neither of which outlives the drill.

A restore holds passwords in the clear, so only its owner can enter the directory.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from logkeel.drill import cleanup
from logkeel.errors import LogkeelError, UsageError


class Scratch:
    def __init__(self, path: Path, to_cleanup: int) -> None:
        self.path = path
        self._to_cleanup = to_cleanup

    @contextmanager
    def process(
        self, command: Sequence[str], *, output: Path, env: Mapping[str, str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """One at a time. It is killed at the end, with its children: its data is worth no clean stop."""
        try:
            with output.open("wb") as file:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    cwd=output.parent,
                    env=env,
                    process_group=0,
                )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            self._notify_cleanup(child.pid)
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            self._notify_cleanup(0)

    def _notify_cleanup(self, group: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._to_cleanup, b"%d\n" % group)


@contextmanager
def scratch_in(parent: Path | None) -> Iterator[Scratch]:
    try:
        path = Path(tempfile.mkdtemp(prefix="logkeel-drill-", dir=parent)).absolute()
    except OSError as error:
        raise UsageError(
            f"cannot make a scratch directory in {parent or 'the temporary folder'}: {error.strerror}; "
            "name a writable one with --scratch"
        ) from None
    ours, theirs = reversed(os.pipe())
    watcher = None
    try:
        watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", cleanup.__file__, str(path)],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        yield Scratch(path, ours)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        os.close(theirs)
        os.close(ours)
        if watcher:
            watcher.wait()
    if path.exists():
        raise LogkeelError(f"cannot remove {path}, which holds the cluster's secrets; remove it by hand")
