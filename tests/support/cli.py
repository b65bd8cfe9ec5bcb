"""Running logkeel as its users do: as a command, and as a daemon."""

import collections
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fork_server import ForkServer
from tests.support.machine import ROOT, free_port, wait_until
from tests.support.process import TetheredProcess

COMMAND = [sys.executable, "-m", "logkeel"]
PLAN_MANUAL = (ROOT / "docs/reference/plan-codes.md").read_text()


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def facts(self, code):
        """Of a restore with --json: the facts of each entry with this code, which the text must show too."""
        assert f"`{code}`" in PLAN_MANUAL, "a misspelt code would be absent from every plan"
        document = self.json
        lists = [each for each in (document | (document["plan"] or {})).values() if isinstance(each, list)]
        found = [x for each in lists for x in each if isinstance(x, dict) and x.get("code") == code]
        assert all(each["text"] in self.err for each in found), self.err
        return [{name: each[name] for name in each.keys() - {"code", "text"}} for each in found]

    @property
    def checks(self):
        """Of --check or --finish with --json, by name."""
        return {each["name"]: each for each in self.json["checks"]}

    @property
    def topics(self):
        """Of `restore cluster --json`, by name."""
        return {each["name"]: each for each in self.json["cluster"]["topics"]}


def _surroundings(env):
    """What a fork cannot take from its caller, since Python and libraries read the environment early."""
    return list(COMMAND), {name: value for name, value in env.items() if not name.startswith("PYTEST_")}


_USUAL_SURROUNDINGS = _surroundings(os.environ)
_idle_servers = collections.deque()


def _run_forked(arguments, stdin):
    """Two servers take turns, so that a command never hashes strings as the one before it did."""
    server = _idle_servers.popleft() if len(_idle_servers) > 1 else ForkServer()
    done = server.run(arguments, stdin)
    _idle_servers.append(server)
    return done


def logkeel(*arguments, status=0, env=None, stdin="", fresh=False):
    """Run a command to its end. `status=None` accepts any exit status; a traceback never passes.

    It is forked with its imports done, unless it is to be `fresh` or its environment is not the usual one.
    """
    arguments, env = list(map(str, arguments)), {**os.environ, **(env or {})}
    if not fresh and _surroundings(env) == _surroundings(os.environ) == _USUAL_SURROUNDINGS:
        done = _run_forked(arguments, stdin)
    else:
        command = [*COMMAND, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return Result(done.returncode, done.stdout, done.stderr)


def write_config(path, config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(json.loads(json.dumps(config, default=str))))
    return path


def back_up_files(log_dir, store, *arguments, status=0):
    """Back up a stopped KRaft node's directory."""
    options = ["--metadata-log-dir", log_dir, "--store", store, *arguments]
    return logkeel("run", "--once", "--assume-committed", *options, status=status)


class Daemon:
    """`logkeel run` on a configuration given as a dict. Its log survives restarts."""

    def __init__(self, folder, config, env=None):
        self.port = free_port()
        self.config = write_config(Path(folder) / "config.yaml", {**config, "http": {"listen": self.port}})
        self.log_file = Path(folder) / "daemon.log"
        self.process = None
        self._env = {**os.environ, **(env or {})}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self, wait=True):
        self.kill()
        with self.log_file.open("ab") as log:
            command = [*COMMAND, "run", "--config", str(self.config)]
            self.process = TetheredProcess(command, stdout=log, stderr=log, env=self._env)
        if wait:
            self.wait_for(self._answers, "the daemon to listen")
        return self

    def kill(self):
        if self.process:
            self.process.close()

    def terminate(self):
        """SIGTERM, and the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=60) as reply:
            return reply.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics"))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series of `logkeel_<name>` that have these labels; None if there is none."""
        found = [
            s for s in self.samples() if s.name == f"logkeel_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(sample.value for sample in found) if found else None

    def events(self):
        lines = self.log_file.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def wait_for(self, condition, what, timeout=120):
        def met():
            assert self.process.poll() is None, "the daemon exited"
            return condition()

        try:
            return wait_until(met, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log_file.read_text()[-4000:]}") from None

    def wait_synced(self, log="kraft"):
        """Until all that is committed at this moment is durable, no-ops aside."""
        now = time.time()
        self.wait_for(
            lambda: (self.metric("last_synced_timestamp_seconds", log=log) or 0) > now, f"{log} to be in sync"
        )

    def _answers(self):
        try:
            return self.get("/healthz")
        except (urllib.error.URLError, ConnectionError):
            return False


@pytest.fixture
def daemon_factory(tmp_path):
    """Starts daemons. At the end it kills them, and fails the test if one met an unexpected error."""
    daemons = []

    def start(config, env=None, wait=True):
        daemons.append(Daemon(tmp_path / f"daemon-{len(daemons)}", config, env))
        return daemons[-1].start(wait)

    yield start
    for daemon in daemons:
        daemon.kill()
    for daemon in daemons:
        assert "Traceback" not in daemon.log_file.read_text(), daemon.log_file.read_text()[-4000:]
