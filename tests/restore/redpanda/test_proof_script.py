"""The script's own logic, with stand-ins for Redpanda and rpk."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys

import pytest

from tests.support.machine import ROOT, free_port

SCRIPT = ROOT / "scripts" / "prove_redpanda_restore.sh"


@contextlib.contextmanager
def ports_in_a_row(count):
    """The first of them. They are marked for other tests as `free_port` marks its own."""
    while True:
        first = free_port() + 1
        with contextlib.ExitStack() as markers:
            try:
                for port in range(first, first + count):
                    markers.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                    with socket.socket() as probe:
                        probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield first
            return


def prove(tmp_path, *arguments, rpk="tests.support.redpanda.rpk"):
    (tmp_path / "bin").mkdir()
    for name, module in {"rpk": rpk, "logkeel": "logkeel"}.items():
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {module} "$@"\n'
        )
        (tmp_path / "bin" / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    with ports_in_a_row(9) as first:
        command = [SCRIPT, "--first-port", str(first), *arguments]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("nodes", ["1", pytest.param("3", marks=pytest.mark.long)])
def test_it_passes_and_cleans_up_where_restores_boot(nodes, tmp_path):
    done = prove(tmp_path, "--nodes", nodes)
    assert (done.returncode, done.stdout.splitlines()[-1][:7]) == (0, "PASSED:"), done.stdout + done.stderr
    assert not list(tmp_path.glob("logkeel-redpanda.*"))


def test_it_fails_and_keeps_the_logs_where_redpanda_exits(tmp_path):
    done = prove(tmp_path, "--nodes", "1", rpk="no_such_module")
    assert done.returncode == 1
    assert "exited during the wait for a healthy cluster" in done.stderr
    assert list(tmp_path.glob("logkeel-redpanda.*/node-0/redpanda.log"))


@pytest.mark.parametrize("arguments", [["--nodes", "2"], ["--nodes"], ["--first-port", "x"], ["--what"]])
def test_a_wrong_argument_starts_nothing(arguments, tmp_path):
    done = prove(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert arguments[0] in done.stderr
