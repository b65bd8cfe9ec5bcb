"""A real Prometheus on loopback, and the rules that it is given."""

import contextlib
import json
import subprocess
import urllib.parse
import urllib.request

import yaml

from tests.support.deploy.tools import DEPLOY, own_environment, program
from tests.support.machine import free_port, wait_until
from tests.support.process import TetheredProcess

ALERTS = DEPLOY / "prometheus" / "alerts.yaml"


def shipped_rules():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


class Prometheus:
    """The shipped configuration, with these rules and this one target."""

    def __init__(self, folder, rules, target, interval):
        folder.mkdir()
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yaml").read_text())
        config["global"] = dict.fromkeys(config["global"], interval)
        daemons, _ = config["scrape_configs"]
        config["scrape_configs"] = [daemons | {"static_configs": [{"targets": [target]}]}]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        (folder / config["rule_files"][0]).write_text(rules)
        self._address = f"127.0.0.1:{free_port()}"
        self._log = folder / "server.log"
        command = [program("prometheus"), f"--web.listen-address={self._address}"]
        command += ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        with self._log.open("wb") as output:
            self._process = TetheredProcess(
                command, cwd=folder, env=own_environment(folder), stdout=output, stderr=subprocess.STDOUT
            )

    def __enter__(self):
        def ready():
            assert self._process.poll() is None, self._log.read_text()
            with contextlib.suppress(OSError):
                return self._get("rules")["groups"]

        wait_until(ready, "Prometheus to load its rules")
        return self

    def __exit__(self, *_):
        self._process.close()

    def query(self, expression):
        return self._get("query", query=expression)["result"]

    def values(self, expression):
        return [float(series["value"][1]) for series in self.query(expression)]

    def rules(self):
        return self._get("rules")["groups"][0]["rules"]

    def alerts(self):
        """Pending ones too."""
        return self._get("alerts")["alerts"]

    def _get(self, path, **query):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
            return json.load(reply)["data"]
