"""ksqlDB's commands, and its backup file: one `key:value` line per command, in UTF-8, with no escaping.

ksqlDB's reader splits a line at its first colon. Its writer does not look for colons in a key, so real
files hold such keys, and the reader here takes the key to be the whole JSON string.
"""

import codecs
import json
import re
from dataclasses import dataclass

from logkeel.base.decoding import decode_text, line_of
from logkeel.errors import MalformedData

COMMAND_TOPIC = re.compile(r"_confluent-ksql-.*_command_topic")

_FILE_NAME = re.compile(rf"backup_({COMMAND_TOPIC.pattern})_\d+")
_LINE = re.compile(rb'("(?:[^"\\]|\\.)*+")[ \t]*:[ \t]*(.*)', re.DOTALL)
_GENERATED_QUERY_ID = re.compile(r"(?:CSAS|CTAS|CST|INSERTQUERY)_(?:.*_)?(\d{1,7})", re.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    key: bytes
    value: bytes
    command_id: str
    """As in `stream/ORDERS/create`."""
    statement: str
    query_id: str | None

    @property
    def query_number(self) -> int:
        """The number that ksqlDB gave the query, or 0. It is never above the command's original offset."""
        found = _GENERATED_QUERY_ID.fullmatch(self.query_id or "")
        return int(found[1]) if found else 0


def decode_command(key: bytes | None, value: bytes | None) -> Command:
    """Raises `MalformedData`, whose message quotes nothing of the value."""
    if key is None or value is None:
        raise MalformedData(f"it has no {'key' if key is None else 'value'}")
    command_id, command = _parse(key, "key"), _parse(value, "value")
    if not isinstance(command_id, str) or command_id.count("/") < 2:
        raise MalformedData('its key is not of the form "type/entity/action"')
    if not isinstance(command, dict) or not isinstance(command.get("statement"), str):
        raise MalformedData('its value is not a JSON object with a "statement"')
    query_id: object = command
    for step in ("plan", "queryPlan", "queryId"):
        query_id = query_id.get(step) if isinstance(query_id, dict) else None
    return Command(
        key=key,
        value=value,
        command_id=command_id,
        statement=command["statement"],
        query_id=query_id if isinstance(query_id, str) else None,
    )


def _parse(data: bytes, what: str) -> object:
    try:
        return json.loads(data.decode())
    except UnicodeDecodeError:
        raise MalformedData(f"its {what} is not UTF-8") from None
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise MalformedData(f"its {what} is not JSON ({problem}, at character {error.pos + 1})") from None
    except (RecursionError, ValueError):
        raise MalformedData(f"its {what} is nested too deeply, or holds an endless number") from None


def encode_line(key: bytes | None, value: bytes | None) -> bytes:
    """Raises `MalformedData` for a record that ksqlDB would not read back from a file as it is."""
    command = decode_command(key, value)
    if b":" in command.key:
        raise MalformedData("its key holds a colon, where ksqlDB's reader would split the line")
    line = command.key + b":" + command.value
    if b"\n" in line or b"\r" in line:
        raise MalformedData("it holds a line break")
    return line + b"\n"


def parse_file(data: bytes) -> list[Command]:
    """Raises `MalformedData` that starts with the line's number."""
    try:
        lines = decode_text(data).encode().splitlines()  # as text, it would split at U+2028 too
    except UnicodeDecodeError as error:
        raise MalformedData(f"line {line_of(error)}: it is not {error.encoding.upper()}") from None
    commands = []
    for number, raw in enumerate(lines, start=1):
        # Files that were joined have a byte order mark in the middle; DOS tools end one with Ctrl-Z.
        if not (line := raw.removeprefix(codecs.BOM_UTF8).strip(b" \t\x1a")):
            continue
        try:
            if not (found := _LINE.fullmatch(line)):
                raise MalformedData('it is not of the form "type/entity/action":{...}')
            commands.append(decode_command(found[1], found[2]))
        except MalformedData as error:
            raise MalformedData(f"line {number}: {error}") from None
    return commands


def topic_of_file(file_name: str) -> str | None:
    """The command topic that one of ksqlDB's own backup files is named after."""
    found = _FILE_NAME.match(file_name)
    return found[1] if found else None
