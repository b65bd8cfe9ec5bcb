"""Nodes that a launcher starts, and an operator who only runs `logkeel recover`."""

import json
import re
import shlex
import subprocess
import threading
import time
from string import Template

import pytest

from tests.support.cli import COMMAND, Result
from tests.support.machine import ROOT, wait_until
from tests.support.process import TetheredProcess


class Running:
    """A logkeel command in the background."""

    def __init__(self, folder, *arguments, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.began = time.time() * 1000
        number = len(list(folder.glob("*.out")))
        self._out, self._err = (folder / f"{number}-{arguments[0]}.{kind}" for kind in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            command = [*COMMAND, *map(str, arguments)]
            self.process = TetheredProcess(command, stdin=subprocess.PIPE, stdout=out, stderr=err, env=env)

    @property
    def text(self):
        return self._out.read_text() + self._err.read_text()

    @property
    def reason(self):
        """Why a pre-start step last said that it waits."""
        events = [json.loads(line) for line in self._err.read_text().split("\n")[:-1] if line.startswith("{")]
        return next((each["reason"] for each in reversed(events) if each["event"] == "Kafka waits"), None)

    def wait_for(self, condition, what):
        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"it ended before {what}\n{self.text}"
            return value

        try:
            return wait_until(met, what, 240)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.text[-6000:]}") from None

    def waits(self, reason):
        self.wait_for(lambda: self.reason == reason, f"the wait for {reason}")
        return self

    def has_reported(self, store, node):
        def beats():
            return any(
                int(each.name[:15]) > self.began for each in store.glob(f"node-reports/waiting/0*_{node}_*")
            )

        self.wait_for(beats, "its report")
        return self

    def says(self, text):
        self.wait_for(lambda: text in " ".join(self.text.split()), repr(text))
        return self

    def answer(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def result(self, status=0):
        self.wait_for(lambda: self.process.poll() is not None, "its end")
        result = Result(self.process.returncode, self._out.read_text(), self._err.read_text())
        self.kill()
        assert "Traceback" not in result.err and status in (None, result.status), self.text
        return result

    def kill(self):
        self.process.close()
        self.process.stdin.close()


class Launcher:
    """Does on each node what Kafka's images do behind a pre-start step: format what is empty, and start."""

    def __init__(self, cluster, store, folder, *options):
        self.cluster, self.store, self.folder, self._options = cluster, store, folder, options
        self.steps, self.failures = {}, []
        self._threads, self._commands, self._lock = {}, [], threading.Lock()

    def launch(self, nodes, *options, format_args=()):
        for node in nodes:
            self.stop([node])
            node.needs_format = False
            where = ["--server-properties", node.write_config(), "--listen", "off"]
            step = self.steps[node.id] = self._run("prestart", *where, *options)
            self._threads[node.id] = threading.Thread(
                target=self._start_after, args=(node, step, format_args)
            )
            self._threads[node.id].start()

    def stop(self, nodes):
        """`kill -9` of whatever runs there."""
        for node in nodes:
            if node.id in self._threads:
                self.steps[node.id].process.kill()
                self._threads.pop(node.id).join()
            node.kill()

    def wipe(self, nodes):
        self.stop(nodes)
        for node in nodes:
            node.wipe()

    def wait_for(self, nodes, reason):
        """Until each waits for that reason, and has reported."""
        for node in nodes:
            self.steps[node.id].waits(reason).has_reported(self.store, node.id)

    def wait_started(self, nodes):
        for node in nodes:
            self.steps[node.id].result()
            self._threads[node.id].join()
        assert not self.failures

    def recover(self, *options, page="README.md", **variables):
        """As that runbook's first command has it."""
        cluster = self.cluster
        variables |= {"CONTROLLERS": cluster.bootstrap_controllers, "BROKERS": cluster.bootstrap_servers}
        words = [Template(word).substitute(variables, STORE=self.store) for word in recover_command(page)]
        return self._run(*words, *options, store=False)

    def close(self):
        self.stop(self.cluster.nodes)
        for command in self._commands:
            command.kill()
            assert "Traceback" not in command.text, command.text

    def _run(self, *arguments, store=True):
        place = ["--store", self.store] if store else []
        self._commands.append(Running(self.folder, *arguments, *place, *self._options))
        return self._commands[-1]

    def _start_after(self, node, step, format_args):
        if step.process.wait() == 0:
            try:
                if not all(
                    (path / "meta.properties").exists() for path in {*node.log_dirs, node.metadata_log_dir}
                ):
                    with self._lock:
                        node.format("--ignore-formatted", *format_args)
                node.start()
            except AssertionError as error:
                self.failures.append(error)


def recover_command(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "runbooks" / page).read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return next(shlex.split(line)[1:] for line in lines if line.startswith("logkeel recover "))


def findings(result):
    return [each["code"] for each in result.json["findings"]]


def states(result):
    return {each["id"]: each["state"] for each in result.json["nodes"]}


@pytest.fixture
def launcher_factory(tmp_path):
    launchers = []

    def make(cluster, *options, store=None):
        if store is None:
            (store := tmp_path / "store").mkdir(exist_ok=True)
        launchers.append(Launcher(cluster, store, tmp_path / "commands", *options))
        return launchers[-1]

    yield make
    for launcher in launchers:
        launcher.close()
