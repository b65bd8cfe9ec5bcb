"""A child process that cannot outlive the test run."""

import subprocess


class TetheredProcess(subprocess.Popen):
    """Dies with this process, even if this one gets SIGKILL while the child is paused.

    The child shares a process group with a shell that kills the group when our end of its pipe closes.
    Linux's parent-death signal would not do: it fires when the thread that started the child ends.
    """

    def __init__(self, args, *, stdin=subprocess.DEVNULL, **options):
        # The kernel sends SIGHUP to an orphaned group that has a paused member. SIGINT is for the child.
        script = "trap '' HUP INT; read _; kill -s KILL 0"
        self._guard = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, process_group=0)
        try:
            super().__init__(args, stdin=stdin, process_group=self._guard.pid, **options)
        except OSError:
            self._guard.communicate()
            raise

    def close(self):
        """Kill the child if it still runs, and reap it."""
        self.kill()
        self.wait()
        if self._guard.returncode is None:
            self._guard.communicate()
