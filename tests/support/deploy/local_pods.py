"""The pods of deploy/kubernetes as local processes, with folders for volumes and loopback for DNS.

Run as a program, this file is a stand-in for `kubectl exec`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

_MOUNTS = re.compile(
    r"(?<!\w)(/var/lib/kafka/data|/bitnami|/mnt|/config|/etc/(kafka|kafka-start|logkeel)|/opt/(kafka|confluentinc)"
    r"|/tmp)(?![\w.-])"
)


def inside(root, text):
    """The text, with the paths of a pod moved below `root`."""
    return _MOUNTS.sub(lambda match: f"{root}{match[0]}", text)


class Pod:
    """`root` stands for its file system. Pods that share a disk share a root."""

    def __init__(self, root, container, **more_env):
        self.root = root
        command = [*container.get("command", ["logkeel"]), *container.get("args", ())]
        self.command = [inside(root, word) for word in command]
        given = {each["name"]: inside(root, each["value"]) for each in container["env"] if "value" in each}
        self.env = given | more_env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        (root / "tmp").mkdir(parents=True, exist_ok=True)

    def path(self, name):
        return Path(inside(self.root, name))

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(inside(self.root, text))

    def install(self, name, command):
        """A script that runs the command, with its own arguments added."""
        self.write(name, "")
        self.path(name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        self.path(name).chmod(0o755)


def shell(script, pods, folder):
    """Run commands from the docs, in which `kubectl exec NAME` reaches `pods[NAME]`."""
    known = {name: {"root": str(pod.root), "env": pod.env} for name, pod in pods.items()}
    kubectl = f'kubectl() {{ {shlex.join([sys.executable, __file__])} "$@"; }}\n'
    env = os.environ | {"PODS": json.dumps(known)}
    done = subprocess.run(
        ["bash", "-ec", kubectl + script], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def _kubectl(arguments):
    split = arguments.index("--")
    verb, *flags, name = arguments[:split]
    assert verb == "exec"
    pod = json.loads(os.environ["PODS"])[name]
    command = [inside(pod["root"], word) for word in arguments[split + 1 :]]
    if "-it" in flags:  # someone at the terminal confirms
        command = [*command[:-1], f"{command[-1]} --yes"] if command[0] == "sh" else [*command, "--yes"]
    os.execvpe(command[0], command, os.environ | pod["env"])


if __name__ == "__main__":
    _kubectl(sys.argv[1:])
