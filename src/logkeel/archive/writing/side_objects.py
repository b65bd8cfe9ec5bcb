"""Objects that belong to no log. They are sealed and encrypted like any other."""

from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import Header, Identity, Section
from logkeel.archive.objects.runs import Run
from logkeel.errors import MalformedData

_NO_LOG = Identity(cluster_id="", batch_format="json", controller=False)


async def put_side_object(backup: Backup, key: str, content: bytes) -> None:
    await backup.encryption.require_writable()
    run, now = Run(partition=0, start=0, end=0, data=content), backup.runtime.wall_ms()
    header = Header(
        key=key,
        log=key.partition("/")[0],
        timeline=0,
        identity=_NO_LOG,
        written_at=now,
        captured_at=now,
        partitions=(Section.of(run),),
        encryption=backup.keyring.fresh(),
    )
    await backup.store.put(key, envelope.seal(header, [[run]], backup.keyring))


async def get_side_object(backup: Backup, key: str) -> bytes:
    data = await backup.store.get(key, first=envelope.MAX_CONTENT_BYTES)
    contents = await backup.runtime.compute(len(data), partial(envelope.unseal, data, backup.keyring))
    if contents.header.key != key:
        raise MalformedData(f"it was written as {contents.header.key}")
    if backup.keyring.encrypts and contents.header.encryption is None:
        raise MalformedData("it is not encrypted, so anyone could have written it")
    return b"".join(run.data for run in contents.runs)
