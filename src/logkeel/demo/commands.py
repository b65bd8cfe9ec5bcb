"""Running logkeel's own commands for the demo, out of reach of settings that point at a real backup."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from logkeel.config.settings import ENV_PREFIX


@contextmanager
def running(folder: Path, arguments: Sequence[str]) -> Iterator["subprocess.Popen[str]"]:
    """Its two outputs are one. It is killed if it outlasts the block."""
    foreign = (ENV_PREFIX, "KAFKA_")
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", "logkeel", *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if not name.upper().startswith(foreign)}
            | {f"{ENV_PREFIX}LOGGING__FORMAT": "json", "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
