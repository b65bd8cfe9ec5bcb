"""The store's record that a plan was made, so that a host which lacks its file makes no other.

Records are numbered, and each is written only if its key is free, so of two hosts that plan at once one is
refused. They hold no secret. Their folder is not named like a log, so no reader of logs looks into it.
"""

import socket
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from logkeel.base.tasks import fetch_all
from logkeel.errors import ObjectMissing
from logkeel.restore.kraft.plan import Plan, Position
from logkeel.stores.protocol import Store

FOLDER = "restore-plans/"

_MOST_BYTES = 2**16


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanRecord:
    """With no `far` if it cannot be read."""

    number: int
    made_at: int = 0
    cluster_id: str | None = None
    far: Position | None = None
    host: str = "an unknown host"
    path: str = "an unknown file"
    gives_up: dict[int, int] | None = None
    """Of a plan to begin a new cluster: where each KRaft timeline of the old one ended."""


_JSON = TypeAdapter(PlanRecord)


async def read_plan_records(store: Store) -> list[PlanRecord]:
    """Oldest first."""

    async def read(number: int) -> PlanRecord:
        with suppress(ValidationError, ObjectMissing):
            return replace(
                _JSON.validate_json(await store.get(_key(number), first=_MOST_BYTES)), number=number
            )
        return PlanRecord(number=number)

    names = (each.key.removeprefix(FOLDER).removesuffix(".json") for each in await store.list(FOLDER))
    return await fetch_all([int(name) for name in names if name.isascii() and name.isdecimal()], read)


async def record_plan(store: Store, plan: Plan, path: str, *, after: int) -> bool:
    """False if another has been recorded since number `after`."""
    record = PlanRecord(
        number=after + 1,
        made_at=plan.made_at,
        cluster_id=plan.source.cluster_id,
        far=plan.far,
        host=socket.gethostname(),
        path=path,
    )
    return await store_record(store, record)


async def store_record(store: Store, record: PlanRecord) -> bool:
    key, data = _key(record.number), _JSON.dump_json(record, indent=2, exclude_none=True) + b"\n"
    # The read is for stores that ignore create-only.
    return await store.create(key, data) and await store.get(key) == data


def _key(number: int) -> str:
    return f"{FOLDER}{number:06}.json"
