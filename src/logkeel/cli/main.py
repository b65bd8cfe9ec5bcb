"""The entry point. It imports only the command that was asked for, so that help is instant.

A lazy typer group would do the same, and take five times as long over it.
"""

import gc
import importlib
import os
import sys

from logkeel import __version__

TASKS = {
    "Back up a cluster": {
        "run": "Back up continuously, or catch up once and exit.",
        "doctor": "Check the configuration, the cluster and the store.",
        "prestart": "Before Kafka starts: keep a lost disk from being formatted.",
        "keygen": "Make an encryption key.",
    },
    "Check the backup": {
        "status": "Show what can be restored, and what is missing.",
        "verify": "Read everything back, and name what is damaged.",
        "drill": "Rehearse a restore, without touching the cluster.",
    },
    "Find out what happened": {
        "ui": "Browse the backup and its changes on a web page.",
        "history": "List what changed, and when.",
        "show": "Show the cluster's metadata as it was at one moment.",
        "diff": "Compare two moments, or the backup with a running cluster.",
        "export": "Write backed-up records out as files.",
    },
    "Repair a running cluster": {
        "undo": "Reverse changes to topics, configs, ACLs and more.",
        "restore topic": "Produce a topic's records back.",
        "restore groups": "Commit consumer groups' offsets back.",
        "restore metadata": "Create the backed-up topics, configs, ACLs and quotas.",
    },
    "Bring back a cluster that is down": {
        "recover": "Start here: find out what is lost, and restore it.",
        "restore kraft": "By hand: write a KRaft controller's directory.",
        "restore cluster": "By hand: write every node's directories, if all are lost.",
        "restore redpanda": "Write a Redpanda node's controller files (experimental).",
    },
    "Maintain the backup": {
        "prune": "Delete what is older than the retention window.",
        "accept-gaps": "Accept what the backup has lost, so that checks pass again.",
        "retire": "Stop reporting a topic that is gone on purpose.",
        "trust-unencrypted": "After adding a key: accept the older, unencrypted objects.",
    },
    "Get started": {
        "demo": "Watch a backup and a recovery. It needs no server.",
        "completion": "Print the script that completes commands in a shell.",
    },
}
COMMANDS = {name: summary for commands in TASKS.values() for name, summary in commands.items()}


def main() -> None:
    if os.environ.get("_LOGKEEL_COMPLETE"):
        _import_leanly()
        from logkeel.cli.completion import answer_shell

        answer_shell(COMMANDS)
    arguments = sys.argv[1:]
    if arguments[:1] == ["prestart"]:
        from logkeel.cli.intact_node import lets_through

        if lets_through(arguments[1:]):
            return
    for name in COMMANDS:
        words = name.split()
        if arguments[: len(words)] == words:
            _import_leanly()
            from logkeel.cli.runner import run_command

            status = run_command(name, arguments[len(words) :])
            gc.freeze()  # the collections at exit would only take time
            sys.exit(status)
    group = "restore " if arguments[:1] == ["restore"] else ""
    rest = arguments[1:] if group else arguments
    if rest == ["--version"]:
        print(f"logkeel {__version__}")
    elif rest[:1] in (["--help"], ["-h"], ["help"]):
        print(_overview(group))
    else:
        print(_complaint(group, rest[0]) if rest else _overview(group), file=sys.stderr)
        sys.exit(2)


def _import_leanly() -> None:
    """Together these halve the time that a command takes to start."""
    gc.disable()  # imports make no garbage; the runner turns it on again
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it searches every installed package for one
    # Libraries load these if they happen to be installed: kio for its own tests, structlog for tracebacks.
    sys.modules["hypothesis"] = sys.modules["rich"] = None  # type: ignore[assignment]
    importlib.import_module("structlog")
    del sys.modules["rich"]


def _overview(group: str) -> str:
    sections = [
        "Usage: logkeel COMMAND [OPTIONS]",
        "Continuous backup and restore of a Kafka or Redpanda cluster's control plane.",
    ]
    for task, commands in TASKS.items():
        if lines := [f"  {name:<19}{text}" for name, text in commands.items() if name.startswith(group)]:
            sections.append("\n".join([f"{task}:", *lines]))
    sections.append(
        "`logkeel COMMAND --help` shows a command's options, and examples.\n"
        "`logkeel --version` prints the version."
    )
    return "\n\n".join(sections)


def _complaint(group: str, word: str) -> str:
    import difflib

    if word.startswith("-"):
        return "error: options come after the command, as in `logkeel status --store URL`"
    close = difflib.get_close_matches(group + word, COMMANDS, n=1)
    hint = f"did you mean `logkeel {close[0]}`?" if close else "`logkeel --help` lists them"
    return f"error: {group + word!r} is not a command; {hint}"
