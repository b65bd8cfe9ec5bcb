"""Membership of a group through Kafka's classic protocol. No offsets are committed."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import cast

from kio.schema.errors import ErrorCode
from kio.schema.heartbeat.v3 import HeartbeatRequest, HeartbeatResponse
from kio.schema.join_group.v5.request import JoinGroupRequest, JoinGroupRequestProtocol
from kio.schema.join_group.v5.response import JoinGroupResponse
from kio.schema.leave_group.v1 import LeaveGroupRequest, LeaveGroupResponse
from kio.schema.sync_group.v3.request import SyncGroupRequest, SyncGroupRequestAssignment
from kio.schema.sync_group.v3.response import SyncGroupResponse
from kio.schema.types import GroupId
from kio.static.primitive import i32, i32Timedelta

from logkeel.errors import SourceError
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

_PROTOCOL_TYPE = "logkeel"
"""The coordinator refuses to mix it with consumers, so a group that an application is using is left alone."""
_LANE = "group"
_REJOIN = frozenset(
    {
        ErrorCode.member_id_required,
        ErrorCode.rebalance_in_progress,
        ErrorCode.illegal_generation,
        ErrorCode.unknown_member_id,
    }
)


class Member:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        *,
        protocol: str,
        assign: Callable[[Mapping[str, bytes]], Mapping[str, bytes]],
        session_timeout: float,
    ) -> None:
        """If this member leads the group, `assign` turns every member's offer into its share."""
        self._cluster = cluster
        self._group = GroupId(group)
        self._protocol = protocol
        self._assign = assign
        self._timeout = session_timeout
        self._id = ""
        self._generation = i32(-1)
        self._coordinator: Connection | None = None

    async def join(self, offer: bytes) -> bytes:
        """Take part in a rebalance, and return this member's share."""
        timeout = cast(i32Timedelta, timedelta(milliseconds=round(self._timeout * 1000)))
        while True:
            connection = await self._connection()
            request = JoinGroupRequest(
                group_id=self._group,
                session_timeout=timeout,
                rebalance_timeout=timeout,
                member_id=self._id,
                protocol_type=_PROTOCOL_TYPE,
                protocols=(JoinGroupRequestProtocol(name=self._protocol, metadata=offer),),
            )
            joined = await connection.send(
                request, JoinGroupResponse, timeout=2 * self._timeout, or_versions=(6, 7)
            )
            if joined.error_code in (ErrorCode.none, ErrorCode.member_id_required):
                self._id = joined.member_id
            if not self._accepted(joined.error_code, connection):
                continue
            self._generation = joined.generation_id
            offers = {member.member_id: member.metadata for member in joined.members}
            shares = self._assign(offers) if joined.leader == self._id else {}
            sync = SyncGroupRequest(
                group_id=self._group,
                generation_id=self._generation,
                member_id=self._id,
                assignments=tuple(
                    SyncGroupRequestAssignment(member_id=member, assignment=share)
                    for member, share in shares.items()
                ),
            )
            synced = await connection.send(
                sync, SyncGroupResponse, timeout=2 * self._timeout, or_versions=(4,)
            )
            if self._accepted(synced.error_code, connection):
                return synced.assignment

    async def heartbeat(self) -> bool:
        """Whether the last share still stands. If not, join again."""
        connection = await self._connection()
        request = HeartbeatRequest(group_id=self._group, generation_id=self._generation, member_id=self._id)
        reply = await connection.send(request, HeartbeatResponse, timeout=self._timeout, or_versions=(4,))
        return self._accepted(reply.error_code, connection)

    async def leave(self) -> None:
        """Spare the others the wait for this member's session to end."""
        if self._id:
            request = LeaveGroupRequest(group_id=self._group, member_id=self._id)
            await (await self._connection()).send(request, LeaveGroupResponse, or_versions=(2,))
            self._id = ""

    async def _connection(self) -> Connection:
        if self._coordinator is None or not self._coordinator.usable:
            self._coordinator = await self._cluster.coordinator(self._group, lane=_LANE)
        return self._coordinator

    def _accepted(self, code: ErrorCode, connection: Connection) -> bool:
        if code == ErrorCode.unknown_member_id:
            self._id = ""
        if code in _REJOIN:
            return False
        if code:
            self._coordinator = None
        if code == ErrorCode.inconsistent_group_protocol:
            raise SourceError(
                f"another application uses the group {self._group!r}; choose another topics.group"
            )
        if code == ErrorCode.invalid_session_timeout:
            raise SourceError(
                f"the cluster does not allow a session of {self._timeout:g} s; set topics.group_timeout "
                "between its group.min.session.timeout.ms and group.max.session.timeout.ms"
            )
        needs = Acl(operations=("Read",), resource="group", name=self._group)
        connection.check(code, f"take part in group {self._group!r}", needs=needs)
        return True
