"""Runs `python -m logkeel` in a fork of a process that has done the imports, which are most of a start.

Each command still has a process, pipes and an exit status of its own. Run as a script, this is the server.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_LONGEST_REQUEST = 2**20


class ForkServer:
    """Runs one command at a time, in the environment that it was made in."""

    def __init__(self):
        from tests.support.process import TetheredProcess

        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            # A fork keeps the server's `sys.stdin` and `sys.stdout`, so they must have been made for pipes.
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            self._process = TetheredProcess(command, pass_fds=[theirs.fileno()], text=True, **pipes)

    def close(self):
        self._process.close()
        self._line.close()

    def run(self, arguments, stdin):
        """As `subprocess.run`, with text captured."""
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
        theirs = their_in, their_out, their_err
        with ThreadPoolExecutor(3) as threads:
            threads.submit(_feed, our_in, stdin)
            out, err = threads.submit(_drain, our_out), threads.submit(_drain, our_err)
            try:
                try:
                    socket.send_fds(self._line, [json.dumps([arguments, str(Path.cwd())]).encode()], theirs)
                finally:
                    for stream in theirs:
                        os.close(stream)
                status = int(self._line.recv(16))
            except (ConnectionError, ValueError):
                self.close()
                raise AssertionError(f"the fork server has exited\n{self._process.stderr.read()}") from None
            except BaseException:  # a timeout or Ctrl-C, which must end the command too
                self.close()
                raise
        return subprocess.CompletedProcess(arguments, status, out.result(), err.result())


def _feed(stream, text):
    with contextlib.suppress(BrokenPipeError), os.fdopen(stream, "w") as pipe:
        pipe.write(text)


def _drain(stream):
    with os.fdopen(stream) as pipe:
        return pipe.read()


def _import_commands():
    from logkeel import cli
    from logkeel.cli import main

    main._import_leanly()
    for module in pkgutil.walk_packages(cli.__path__, "logkeel.cli."):
        importlib.import_module(module.name)
    importlib.import_module("logkeel.stores.s3.client")
    gc.freeze()


def _serve(line):
    """Returns only in a fork: its request, and its three standard streams."""
    while True:
        request, streams, *_ = socket.recv_fds(line, _LONGEST_REQUEST, 3)
        if not request:
            sys.exit()
        if not (child := os.fork()):
            return json.loads(request), streams
        for stream in streams:
            os.close(stream)
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _main():
    _import_commands()
    with socket.socket(fileno=int(sys.argv[1])) as line:
        (sys.argv[1:], folder), streams = _serve(line)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    runpy.run_module("logkeel", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
