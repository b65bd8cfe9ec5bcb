"""No server outlives the tests, however they end."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.machine import ROOT, wait_until
from tests.support.process import TetheredProcess
from tests.support.stores.servers import fake_gcs_program, minio_program

# Ctrl-C cannot break off a call into a client library. xdist then kills the worker, with no teardown.
STUCK_TEST = """
import pathlib, signal, threading

pytest_plugins = ["tests.support.stores.fixtures"]

def test_stuck(minio, fake_gcs):
    pressed = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    pathlib.Path("started").touch()
    pressed.wait()
    for server in (fake_gcs, minio):  # as at the end of an outage
        server.stop()
        server.start()
    threading.Event().wait()
"""


def running_in(folder):
    return [each for each in psutil.process_iter(["cwd", "name"]) if each.info["cwd"] == str(folder)]


@pytest.fixture
def folder(tmp_path):
    """A working directory, which marks the processes that a test has started."""
    yield tmp_path
    for process in running_in(tmp_path):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("paused", [False, True])
def test_a_server_dies_when_the_test_process_is_killed(paused, folder):
    script = (
        "from tests.support.process import TetheredProcess\n"
        f"child = TetheredProcess(['sleep', '600'], cwd={str(folder)!r})\n"
        "print(child.pid, flush=True)\n"
        "child.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        if paused:
            child.suspend()
        found = running_in(folder)
        parent.kill()

    assert found == [child]
    wait_until(lambda: not running_in(folder), "the child to die")


def test_ctrl_c_on_the_test_script_leaves_no_store_running(folder):
    servers = {minio_program().name, fake_gcs_program().name}
    (folder / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts" / "test", folder / "scripts")
    (folder / "scripts" / "install-dev").symlink_to(shutil.which("true"))
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "test_stuck.py").write_text(STUCK_TEST)
    env = os.environ | {"TEST_WORKERS": "1", "PYTHONPATH": str(ROOT)}

    # A shell's background jobs, as these tests may be, inherit an ignored SIGINT.
    run = TetheredProcess(
        [script, "--basetemp", folder / "tmp"],
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with contextlib.closing(run):
        wait_until(lambda: (folder / "started").exists() or run.poll() is not None, "the stores to start")
        assert servers <= {each.info["name"] for each in running_in(folder)}
        os.killpg(os.getpgid(run.pid), signal.SIGINT)
        assert run.wait(120) == pytest.ExitCode.INTERRUPTED
        wait_until(lambda: not running_in(folder), "the stores to end")
