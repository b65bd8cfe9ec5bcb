"""A real kube-apiserver and its etcd, on loopback. No pod runs unless a kubelet joins it."""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from logkeel.base.tls import client_context
from tests.support.certificates import Authority
from tests.support.deploy.tools import own_environment, program
from tests.support.machine import free_port, wait_until
from tests.support.process import TetheredProcess

NAMESPACE = "kafka"


class ApiServer:
    def __init__(self, folder):
        self._folder = folder
        self._authority = Authority(folder / "certificates")
        self._token = secrets.token_hex()
        self.port = free_port()
        self._stack = contextlib.ExitStack()
        self._processes = []
        self.kubeconfig = folder / "kubeconfig"

    def __enter__(self):
        with self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def request(self, path, body=None, method=None):
        """The status, the body and the warnings."""
        context = client_context(ca_file=self._authority.ca_file)
        handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"https://127.0.0.1:{self.port}{path}", data, headers, method=method)
        try:
            reply = urllib.request.build_opener(*handlers).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode(), reply.headers.get_all("Warning") or []

    def objections(self, item):
        """Errors and warnings from creating it as a dry run, under strict validation."""
        group = ("/apis/" if "/" in item["apiVersion"] else "/api/") + item["apiVersion"]
        plural = item["kind"].lower() + "s"
        status, body, warnings = self.request(
            f"{group}/namespaces/{NAMESPACE}/{plural}?dryRun=All&fieldValidation=Strict", item
        )
        return warnings if status == 201 else [body, *warnings]

    def _start(self):
        folder, identity = self._folder, self._authority.issue("api")
        (folder / "tokens.csv").write_text(f"{self._token},test,1,system:masters\n")
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            "etcd",
            {
                "data-dir": folder / "etcd",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
            },
        )
        self._launch(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": self.port,
                "endpoint-reconciler-type": "none",
                "service-cluster-ip-range": "10.0.0.0/24",
                "tls-cert-file": identity.cert_file,
                "tls-private-key-file": identity.key_file,
                "token-auth-file": folder / "tokens.csv",
                "service-account-issuer": "https://127.0.0.1",
                "service-account-key-file": identity.cert_file,
                "service-account-signing-key-file": identity.key_file,
                # No controller is there to make the namespace's default account.
                "disable-admission-plugins": "ServiceAccount",
            },
        )
        self._wait_for("/readyz")
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self._create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": levels}})
        for definition in _operator_definitions():
            self._create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
            self._wait_for(f"/apis/monitoring.coreos.com/v1/{definition['spec']['names']['plural']}")
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority-data": base64.b64encode(self._authority.ca_file.read_bytes()).decode(),
        }
        context = {"cluster": "test", "user": "test", "namespace": NAMESPACE}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))

    def _launch(self, name, flags):
        command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        log, env = self._folder / f"{name}.log", own_environment(self._folder)
        with log.open("wb") as output:
            process = TetheredProcess(command, stdout=output, stderr=subprocess.STDOUT, env=env)
        self._stack.callback(process.close)
        self._processes.append((process, log))

    def _create(self, path, body):
        status, text, _ = self.request(path, body)
        assert status == 201, text

    def _wait_for(self, path):
        def answers():
            for process, log in self._processes:
                assert process.poll() is None, log.read_text()[-2000:]
            with contextlib.suppress(OSError):
                return self.request(path)[0] == 200

        wait_until(answers, f"the API server to serve {path}", timeout=300)


def _operator_definitions():
    """The Prometheus Operator's own if TEST_OPERATOR_CRDS names their folder, or else stand-ins for them."""
    if folder := os.environ.get("TEST_OPERATOR_CRDS"):
        return [yaml.safe_load(path.read_text()) for path in Path(folder).glob("*.yaml")]

    def record(**fields):
        return {"type": "object", "properties": fields}

    def records(**fields):
        return {"type": "array", "items": record(**fields)}

    text = {"type": "string"}
    texts = {"type": "object", "additionalProperties": text}
    rules = records(alert=text, expr=text, labels=texts, annotations=texts, **{"for": text})
    names = {"type": "array", "items": text}
    relabelings = records(action=text, sourceLabels=names, regex=text, targetLabel=text, replacement=text)
    specs = {
        "PodMonitor": record(
            selector=record(matchLabels=texts),
            podMetricsEndpoints=records(port=text, interval=text, relabelings=relabelings),
        ),
        "PrometheusRule": record(groups=records(name=text, rules=rules)),
    }
    return [
        {
            "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [
                    {
                        "name": "v1",
                        "served": True,
                        "storage": True,
                        "schema": {"openAPIV3Schema": record(spec=spec)},
                    }
                ],
            },
        }
        for kind, spec in specs.items()
    ]
