"""How long the command takes to say anything."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.rig import report


def _seconds(command):
    began = time.monotonic()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def help_time(rig):
    script = Path(sys.executable).with_name("logkeel")
    commands = [sys.executable, "-c", "pass"], [script, "--help"], [script, "status", "--help"]
    rounds = [[_seconds(command) for command in commands] for _ in range(rig.scaled(20))]
    bare, overview, status = map(statistics.median, zip(*rounds, strict=True))
    figure = f"{overview * 1000:.0f} ms; python -c pass {bare * 1000:.0f} ms; {overview / bare:.1f} times"
    report("logkeel --help", figure, "10 times", overview <= 10 * bare)
    report("logkeel status --help", f"{status * 1000:.0f} ms")
