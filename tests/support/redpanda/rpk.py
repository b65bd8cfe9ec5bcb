"""A stand-in for `rpk`, for running the proof script's own logic. It shows nothing about Redpanda.

Changes are lines in a journal. Each stand-in node commits them to its controller log, and a listing replays
node 0's files, so it tells what a restore wrote.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import yaml

from tests.support.redpanda import files
from tests.support.redpanda.node import Admin, Node

_MARK = b"change: "


def changes_in(data_directory):
    """In order. Those that a snapshot covers are in its payload, and may be in a segment too."""
    folder = data_directory / files.CONTROLLER
    segments = sorted(folder.glob("*.log"), key=lambda path: int(path.name.split("-")[0]))
    content = b""
    try:
        for path in [*folder.glob("snapshot"), *segments]:
            with path.open("rb") as file:
                content += file.read(2**20)
    except FileNotFoundError:  # a snapshot has just replaced the segment
        return changes_in(data_directory)
    return list(dict.fromkeys(piece.partition(b"\n")[0].decode() for piece in content.split(_MARK)[1:]))


def marked(change):
    return _MARK + change.encode() + b"\n"


def batch_for(change):
    words = change.split()
    if words[:2] == ["topic", "delete"]:
        topic = files.blob("kafka") + files.blob(words[2])
        return files.command(6, 1, topic, marked(change))
    return files.create_topic(words[2], marked(change))


def start(home, journal):
    settings = yaml.safe_load((home / "redpanda.yaml").read_text())["redpanda"]
    data, node_id = Path(settings["data_directory"]), int(home.name.removeprefix("node-"))
    restored = (data / files.KVSTORE).exists()
    node = SimpleNamespace() if restored else Node(data, node_id).found()
    with Admin(node, port=settings["admin"][0]["port"]):
        (data / "pid").write_text(str(os.getpid()))
        done = []
        while True:
            for change in [] if restored else journal.read_text().splitlines()[len(done) :]:
                node.commit(batch_for(change))
                done.append(change)
                if change.startswith("security acl"):
                    node.snapshot(b"".join(map(marked, done)))
            time.sleep(0.02)


def main(arguments):
    home = Path(arguments[arguments.index("--config") + 1]).parent
    words, journal = arguments[: arguments.index("--config")], home.parent / "journal"
    journal.touch()
    if words == ["redpanda", "start"]:
        start(home, journal)
    elif words == ["cluster", "health"]:
        up = all((node / "data" / "pid").exists() for node in home.parent.glob("node-*"))
        print("Healthy:", "true" if up else "false")
    elif {"list", "get"} & set(words):
        changes = changes_in(home / "data")
        deleted = {change.split()[2] for change in changes if change.startswith("topic delete")}
        about = " ".join(words[: words.index("list" if "list" in words else "get")])
        print(*(c for c in changes if c.startswith(about) and c.split()[2] not in deleted), sep="\n")
    elif not words[2].startswith("after-"):
        with journal.open("a") as file:
            file.write(" ".join(words) + "\n")
        while " ".join(words) not in changes_in(home / "data"):
            time.sleep(0.02)


if __name__ == "__main__":
    main(sys.argv[1:])
