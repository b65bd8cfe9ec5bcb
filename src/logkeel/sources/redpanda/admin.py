"""The few questions that logkeel asks of one node's admin API."""

import asyncio
import base64
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar
from uuid import UUID

import aiohttp
from pydantic import BaseModel, StrictInt, ValidationError

from logkeel.errors import ConfigError, SourceDenied, SourceError, SourceUnavailable

_TIMEOUT = 10.0
"""A question about all replicas waits 5 s for one that is down."""
_MAX_REPLY_BYTES = 16 * 2**20

Reply = TypeVar("Reply", bound=BaseModel)


@dataclass(frozen=True, slots=True, kw_only=True)
class AdminAccess:
    url: str
    login: tuple[str, str] | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AnsweringNode:
    """Who answers at the address."""

    cluster_uuid: str
    node_uuid: str | None
    node_id: int | None
    """Both are None where the release, or the user's rights, do not tell."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Leader:
    committed_end: int
    term: int | None
    """None where the leader cannot be asked. The end is then the node's own."""


class NotServed(SourceError):
    """The node answered that it does not know the request, or cannot serve it."""


class _Status(BaseModel):
    committed_index: StrictInt


class _Cluster(BaseModel):
    cluster_uuid: UUID | None = None


class _Node(BaseModel):
    node_uuid: UUID | None = None
    node_id: StrictInt | None = None


class _RaftState(BaseModel):
    term: StrictInt
    commit_index: StrictInt
    is_leader: bool


class _Replica(BaseModel):
    raft_state: _RaftState


class _Partition(BaseModel):
    replicas: list[_Replica] = []


class _Leadership(BaseModel):
    leader_id: StrictInt


class AdminClient:
    def __init__(self, load_access: Callable[[], AdminAccess]) -> None:
        """`load_access` is called again after a failure, since a password or certificate may have rotated."""
        self._load_access = load_access
        self._access = load_access()
        self._reload = False
        self.url = self._access.url.rstrip("/")
        self._http: aiohttp.ClientSession | None = None

    async def committed_end(self) -> int:
        """This node's own log is committed, and flushed, below this offset."""
        status = await self._get("/v1/debug/controller_status", _Status)
        return max(0, status.committed_index + 1)  # "none yet" is the lowest 64-bit number

    async def responder(self) -> AnsweringNode:
        cluster = await self._get("/v1/cluster/uuid", _Cluster)
        if cluster.cluster_uuid is None:
            raise SourceUnavailable(f"the Redpanda node at {self.url} has not joined a cluster yet")
        try:
            node = await self._get("/v1/debug/broker_uuid", _Node)
        except NotServed:
            try:
                node = await self._get("/v1/node_config", _Node)
            except (NotServed, SourceDenied):  # it takes a superuser
                node = _Node()
        return AnsweringNode(
            cluster_uuid=str(cluster.cluster_uuid),
            node_uuid=str(node.node_uuid) if node.node_uuid else None,
            node_id=node.node_id,
        )

    async def leader(self) -> Leader | None:
        """None if the node reaches no leader."""
        try:
            partition = await self._get(
                "/v1/debug/partition/redpanda/controller/0",
                _Partition,
                not_served=(HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST, HTTPStatus.INTERNAL_SERVER_ERROR),
            )
        except NotServed:
            # Before 24.1, Redpanda looks for the controller among the topics, and calls its failure a 500.
            # It does name the leader, and a node that is cut off forgets it within an election timeout.
            led = (await self._get("/v1/partitions/redpanda/controller/0", _Leadership)).leader_id >= 0
            return Leader(committed_end=await self.committed_end(), term=None) if led else None
        leaders = [replica.raft_state for replica in partition.replicas if replica.raft_state.is_leader]
        newest = max(leaders, key=lambda state: state.term, default=None)
        return Leader(committed_end=max(0, newest.commit_index + 1), term=newest.term) if newest else None

    async def close(self) -> None:
        if self._http is not None:
            await self._http.close()

    async def _get(
        self, path: str, reply: type[Reply], not_served: tuple[int, ...] = (HTTPStatus.NOT_FOUND,)
    ) -> Reply:
        if self._reload:
            self._reload = False
            with suppress(ConfigError):  # a file is half replaced: the next failure reads it again
                self._access = await asyncio.to_thread(self._load_access)
        try:
            status, body = await self._request(path)
        except SourceError:
            self._reload = True
            raise
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            self._reload = True
            raise SourceDenied(
                f"the admin API at {self.url} refuses {path} (HTTP {status}); "
                + ("check" if self._access.login else "set")
                + " redpanda.username and redpanda.password_file"
            )
        if status in not_served:
            raise NotServed(
                f"{self.url} does not serve {path} (HTTP {status}); redpanda.admin_url must be the admin API "
                "(usually port 9644) of Redpanda 23.2 or later. An older node is backed up while it is "
                "stopped, with `logkeel run --once --assume-committed`"
            )
        if status != HTTPStatus.OK:
            raise SourceUnavailable(f"the admin API at {self.url} answers {path} with HTTP {status}")
        try:
            return reply.model_validate_json(body.strip().strip(b'"') or b"{}")
        except ValidationError:
            raise SourceError(
                f"the answer to {self.url}{path} is not that of Redpanda 23.2 or later; check "
                "redpanda.admin_url"
            ) from None

    async def _request(self, path: str) -> tuple[int, bytes]:
        if self._http is None:
            self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT))
        login, tls = self._access.login, self._access.tls or True
        headers = {"Authorization": _basic(*login)} if login else None
        try:
            # A redirect would lead to another node, whose commit index says nothing about these files.
            async with self._http.get(
                self.url + path, headers=headers, ssl=tls, allow_redirects=False
            ) as response:
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_REPLY_BYTES:
                        raise SourceError(f"the answer to {self.url}{path} is too long for an admin API's")
                return response.status, bytes(body)
        except aiohttp.ClientConnectorCertificateError as error:
            raise SourceDenied(
                f"the certificate of {self.url} is not trusted ({error.certificate_error}); set "
                "redpanda.ca_file, and use a name that the certificate holds in redpanda.admin_url"
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = "it is silent" if isinstance(error, TimeoutError) else _cause(error)
            raise SourceUnavailable(
                f"no answer from the admin API at {self.url}: {cause}. Check that Redpanda runs, and that "
                "redpanda.admin_url, its http or https, and any client certificate match its listener"
            ) from None


def _basic(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _cause(error: aiohttp.ClientError) -> str:
    # The text of a response error would repeat whatever the server sent.
    return "it does not speak HTTP" if isinstance(error, aiohttp.ClientResponseError) else str(error)
