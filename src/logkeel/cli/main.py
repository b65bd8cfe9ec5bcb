"""The entry point. It imports only the command that was asked for, so that help is instant.

A lazy typer group would do the same, and take five times as long over it.
"""

import gc
import importlib
import os
import sys

from logkeel import __version__

COMMANDS = {
    "run": "Back up continuously, or catch up once and exit.",
    "demo": "See the whole story on a recorded log, with no server.",
    "prestart": "Before each start of Kafka: keep an empty disk from being formatted.",
    "recover": "Find out what is lost, and bring the cluster back.",
    "doctor": "Check the configuration, the cluster and the store.",
    "keygen": "Make an encryption key.",
    "trust-unencrypted": "Go on with a backup that began without a key.",
    "status": "Show logs, timelines, restorable windows and gaps.",
    "verify": "Read everything back, and name what is damaged.",
    "drill": "Rehearse a restore.",
    "accept-gaps": "Accept what the backup has lost, so that checks pass again.",
    "prune": "Apply retention by hand.",
    "retire": "Stop reporting a topic that is gone on purpose.",
    "ui": "Serve a read-only page to find the accident on.",
    "history": "List what changed, and when.",
    "show": "Show the cluster's state at a point.",
    "diff": "Compare the cluster's state at two points, or with the running one.",
    "export": "Write a log out as files.",
    "completion": "Print the script that completes commands in a shell.",
    "undo": "Reverse changes on a running cluster.",
    "restore metadata": "Bring topics, configs, ACLs and quotas into a running cluster.",
    "restore kraft": "Write a bootable KRaft controller directory.",
    "restore topic": "Produce a topic back into a running cluster.",
    "restore groups": "Commit consumer groups' offsets back.",
    "restore cluster": "Write every node's log directory, after all disks are lost.",
    "restore redpanda": "Write a Redpanda node's controller files (experimental).",
}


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
    # Libraries load these if they happen to be installed: kio for its own tests, structlog for tracebacks.
    sys.modules["hypothesis"] = sys.modules["rich"] = None  # type: ignore[assignment]
    importlib.import_module("structlog")
    del sys.modules["rich"]


def _overview(group: str) -> str:
    lines = [f"  {name:<19}{summary}" for name, summary in COMMANDS.items() if name.startswith(group)]
    return "\n".join(
        [
            "Usage: logkeel COMMAND [OPTIONS]\n",
            "Continuous backup and restore of the control plane of a Kafka or Redpanda cluster.\n",
            "Commands:",
            *lines,
            "\n`logkeel COMMAND --help` lists a command's options. `logkeel --version` prints the version.",
        ]
    )


def _complaint(group: str, word: str) -> str:
    import difflib

    if word.startswith("-"):
        return "error: options come after the command, as in `logkeel status --store URL`"
    close = difflib.get_close_matches(group + word, COMMANDS, n=1)
    hint = f"did you mean `logkeel {close[0]}`?" if close else "`logkeel --help` lists them"
    return f"error: {group + word!r} is not a command; {hint}"
