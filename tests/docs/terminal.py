"""Following a guide as its reader does: its commands in one shell, and their output beside the page's."""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass

from tests.support.cli import COMMAND
from tests.support.machine import ROOT
from tests.support.process import TetheredProcess

_PATIENCE = 120
_VARIABLE = re.compile(
    r"(?P<anything>…)"
    r"|(?P<id>(?<![\w-])(?=[\w-]*[A-Z])(?=[\w-]*[a-z])[\w-]{22}(?![\w-])|(?<=key )[0-9a-f]{8,})"
    r"|(?P<age>\d[\d.]* s ago\b)"
    r"|(?P<size>\d[\d.]* (?:B|KiB)\b)"
    r"|(?P<number>\d+(?:\.\d+)?)"
    r"|(?P<noun>(?:part|object|segment|snapshot)s?\b)"
    r"|(?P<space> +)"
    r"|(?P<literal>.)"
)
_PATTERNS = {
    "anything": ".*",
    "id": r"[\w-]+",
    "age": ".+ ago",
    "size": r"[\d.]+ (?:B|KiB)",
    "number": r"\d+(?:\.\d+)?",
    "space": " +",
}


@dataclass(frozen=True, slots=True)
class Step:
    commands: str
    shown: str
    """The output that the page gives for them, if any."""


def page_text(guide):
    return (ROOT / "docs" / "guides" / f"{guide}.md").read_text()


def steps(guide):
    found = re.findall(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", page_text(guide), re.DOTALL)
    return [Step(*each) for each in found]


def first_line_not_printed(shown, output):
    """Each of the page's lines must be a line of the output, in order. Numbers and ids may differ."""
    printed = iter(output.splitlines())
    for line in filter(None, shown.splitlines()):
        line = line.replace("[y/N] y", "[y/N]…").strip()
        pattern = re.compile("".join(map(_pattern, _VARIABLE.finditer(line))))
        if line != "…" and not any(pattern.fullmatch(each.strip()) for each in printed):
            return line
    return None


def _pattern(token):
    if token.lastgroup == "noun":
        return token[0].removesuffix("s") + "s?"
    return _PATTERNS.get(token.lastgroup) or re.escape(token[0])


def write_program(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


class Terminal:
    """A bash in `home`, with `home/bin` on its PATH. Leaving it kills what it has left running.

    `own` maps a page's addresses and paths to the test's.
    """

    def __init__(self, home, own=None, **variables):
        self.own = dict(own or {})
        self._home = home
        write_program(home / "bin" / "logkeel", COMMAND)
        env = {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH", "TMPDIR"}}
        env |= {"PATH": f"{home}/bin:{os.environ['PATH']}", "HOME": home, "TZ": "UTC", "LC_ALL": "C.UTF-8"}
        env |= {"PYTHONUNBUFFERED": 1, "AWS_EC2_METADATA_DISABLED": "true", **variables}
        env = {name: str(value) for name, value in env.items()}
        pipe = subprocess.PIPE
        self._shell = TetheredProcess(["bash"], stdin=pipe, stdout=pipe, text=True, cwd=home, env=env)
        self._shell.stdin.write("set -o pipefail; trap 'failed=${failed:-$?}' ERR\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._shell.stdin.close()
        self._shell.stdout.close()
        self._shell.close()

    def localized(self, text):
        if not self.own:
            return text
        return re.sub("|".join(map(re.escape, self.own)), lambda found: str(self.own[found[0]]), text)

    def type(self, commands):
        """The status of the first command that failed, or 0, and the output. A question is answered y."""
        script, output = self._home / "typed.sh", self._home / "output.txt"
        script.write_text(self.localized(commands))
        files = f"{shlex.quote(str(script))} <<< y > {shlex.quote(str(output))} 2>&1"
        self._shell.stdin.write(f"failed=; source {files}; echo ${{failed:-0}}\n")
        self._shell.stdin.flush()
        return int(self._shell.stdout.readline()), output.read_text()

    def follow(self, step, status=0, repeat_for=0):
        """Returns the output. A step that only looks may be repeated until it shows what the page does."""
        deadline = time.monotonic() + repeat_for
        while True:
            ended, output = self.type(step.commands)
            lacking = first_line_not_printed(self.localized(step.shown), output)
            if (ended == status and not lacking) or time.monotonic() > deadline:
                break
            time.sleep(0.3)
        print(f"$ {step.commands}{output}")
        assert (ended, lacking) == (status, None), f"{step.commands}\n{output}"
        return output

    def follow_patiently(self, step):
        return self.follow(step, repeat_for=_PATIENCE)
