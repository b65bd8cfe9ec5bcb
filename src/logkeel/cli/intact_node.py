"""`logkeel prestart` on a node with an intact disk, which is nearly every start of Kafka.

It is answered before the configuration, the store's libraries or even typer are loaded, so that it is quick
and none of them can fail it. Whatever is not plainly that case goes on to the full command.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from logkeel.base.quoting import printable
from logkeel.errors import ConfigError
from logkeel.recovery.node.config import FLAGS, NodeProperties
from logkeel.recovery.node.directories import is_intact

REPLACE_VARIABLE = "LOGKEEL_PRESTART_REPLACE"

_UNUSED = (
    "--config",
    "-c",
    "--store",
    "--endpoint",
    "--key-file",
    "--bootstrap-servers",
    "--listen",
    "--timeout",
)


def lets_through(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--server-properties", type=Path)
    parser.add_argument("--auto", action="store_true")
    parser.add_argument(*_UNUSED)
    for key, flag in FLAGS.items():
        parser.add_argument(flag, dest=key)
    try:
        given, others = parser.parse_known_args(arguments)
        if others or os.environ.get(REPLACE_VARIABLE, "").lower() not in ("", "0", "false", "no", "off"):
            return False
        properties = NodeProperties(given.server_properties, vars(given))
        if intact := is_intact(properties):
            print(f"{printable(str(properties.metadata_dir))} is intact: Kafka may start.")
    except (argparse.ArgumentError, ConfigError):
        return False
    return intact
