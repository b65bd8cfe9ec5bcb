"""`logkeel-sidecar` stays up when the daemon cannot, and passes signals on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import write_config
from tests.support.deploy.tools import DEPLOY
from tests.support.machine import free_port, wait_until
from tests.support.process import TetheredProcess


@pytest.fixture
def sidecar(tmp_path):
    """It starts before its configuration exists."""
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LOGKEEL_CONFIG": str(tmp_path / "config.yaml"),
    }
    with (tmp_path / "log").open("wb") as log:
        # Under nohup the signal would be ignored, and a shell cannot trap it then.
        command = ["env", "--default-signal=HUP", "sh", DEPLOY / "image" / "logkeel-sidecar"]
        process = TetheredProcess(command, env=env, stdout=log, stderr=subprocess.STDOUT)
    yield process
    process.close()


def test_it_outlives_a_bad_start_reloads_on_sighup_and_flushes_on_sigterm(sidecar, tmp_path):
    def wait_for(text):
        wait_until(lambda: text in (tmp_path / "log").read_text(), f"{text} in the log")

    def configure(store):
        kafka = {"bootstrap_controllers": f"127.0.0.1:{free_port()}"}
        config = {"store": {"url": tmp_path / store}, "kafka": kafka, "kraft": {"remote": True}}
        write_config(tmp_path / "config.yaml", config | {"http": {"listen": "off"}})
        sidecar.send_signal(signal.SIGHUP)
        wait_for(str(tmp_path / store))

    wait_for("exited with status 2")
    assert sidecar.poll() is None
    configure("first")
    configure("second")
    sidecar.terminate()
    assert sidecar.wait(120) == 0
    assert (tmp_path / "log").read_text().count("stopping after a last flush") >= 2
