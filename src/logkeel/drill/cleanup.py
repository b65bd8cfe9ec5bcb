"""Run as a script: cleans up after a drill that could not, because it was killed outright.

Its argument is the scratch directory. Each line of its input is the id of the process to kill, or 0 for
none, and the last one counts. The input ends when the drill does. It imports nothing of logkeel's.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

_TRIES = 100


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # systemd signals the whole unit
        signal.signal(number, signal.SIG_IGN)
    folder, lines = sys.argv[1], sys.stdin.read().split()
    if lines and (group := int(lines[-1])):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for _ in range(_TRIES):  # a dying process may still finish a write
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main()
