"""A topic's committed records as JSON lines, or as a ksqlDB backup file."""

import base64
import json
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import BinaryIO

from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import MalformedData, Refused, UsageError
from logkeel.formats.kafka.records import Record
from logkeel.formats.topics.ksqldb import encode_line
from logkeel.inspection.history.topic_secrets import masked_value
from logkeel.replay.repeated_records import find_repeats
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import Committed, CommittedReader, require_skipped


async def export_topic_jsonl(
    selection: Selection, file: BinaryIO, *, show_secrets: bool, bar: ProgressBar
) -> None:
    """One object per record. Bytes that are not UTF-8 become `{"base64": ...}`."""
    reader = CommittedReader(selection, repeats=await find_repeats(selection))
    async with aclosing(_with_progress(reader, bar)) as spans:
        async for span in spans:
            for record in span.records():
                file.write(_json_line(span.partition, record, show_secrets))


async def export_ksqldb(
    selection: Selection, file: BinaryIO, *, skip_offsets: Collection[int], bar: ProgressBar
) -> None:
    """Every record is checked before the first is written, since a pipe cannot take lines back."""
    if len(selection.ends) > 1:
        raise UsageError(
            f"{selection.timeline.info.log} has {len(selection.ends)} partitions, so it is no ksqlDB "
            "command topic; use --format jsonl"
        )
    reader, unmet = CommittedReader(selection, repeats=await find_repeats(selection)), set(skip_offsets)
    async with aclosing(_with_progress(reader, bar)) as spans:
        async for span in spans:
            for record in span.records():
                if record.offset in unmet:
                    unmet.remove(record.offset)
                else:
                    _ksqldb_line(record)
    require_skipped(unmet, selection.timeline.info.log)
    async with aclosing(reader.read()) as spans:
        async for span in spans:
            file.writelines(_ksqldb_line(r) for r in span.records() if r.offset not in skip_offsets)


async def _with_progress(reader: CommittedReader, bar: ProgressBar) -> AsyncGenerator[Committed, None]:
    bar.begin(f"Exporting {reader.selection.timeline}", reader.selection.width)
    async with aclosing(reader.read()) as spans:
        async for span in spans:
            yield span
            bar.advance(span.width)


def _ksqldb_line(record: Record) -> bytes:
    try:
        return encode_line(record.key, record.value)
    except MalformedData as error:
        raise Refused(
            f"a ksqlDB backup file cannot hold the record at offset {record.offset}: {error}. Leave it out "
            f"with --skip-offset {record.offset}, or use `logkeel restore topic`, which takes any record"
        ) from None


def _json_line(partition: int, record: Record, show_secrets: bool) -> bytes:
    masked = None if show_secrets else masked_value(record.key, record.value)
    fields = {
        "partition": partition,
        "offset": record.offset,
        "timestamp_ms": record.timestamp,
        "key": _shown(record.key),
        "value": _shown(masked or record.value),
        "headers": [{"key": _shown(key), "value": _shown(value)} for key, value in record.headers],
    }
    return json.dumps(fields | {"masked": True} if masked else fields).encode() + b"\n"


def _shown(data: bytes | None) -> object:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data or b"").decode()}
