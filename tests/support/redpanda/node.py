"""A stand-in for a Redpanda node. It follows Redpanda's source, and was never compared with a running one."""

import base64
import json
import os
import random
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.redpanda import files

_PAGE = 4096
_CHUNK = 16 * 1024
_PREALLOCATED = 32 * 2**20


@dataclass(frozen=True)
class Written:
    offset: int
    term: int
    data: bytes

    @property
    def end(self):
        return self.offset + files.width(self.data)


class Node:
    """Writes as Redpanda's appender does: whole pages, in any order, into preallocated files."""

    def __init__(self, path, node_id=0, cluster=files.CLUSTER, seed=0):
        self.path, self.node_id, self.cluster = Path(path), node_id, cluster
        self.folder = self.path / files.CONTROLLER
        self.kvstore = self.path / files.KVSTORE / "0-0-v1.log"
        self.folder.mkdir(parents=True)
        self.kvstore.parent.mkdir(parents=True)
        self.log = []
        """Every batch that was not truncated, including those that a snapshot has replaced."""
        self.term, self.committed = 1, 0
        self.snapshots = {}
        self.between_writes = lambda: None
        self._chance = random.Random(seed)
        self._segments = {}
        self._active = None
        self._kvstore_end = 0
        self.put(files.identity_entries(node_id, cluster))

    @property
    def end(self):
        return self.log[-1].end if self.log else 0

    @property
    def committed_log(self):
        return [written for written in self.log if written.end <= self.committed]

    def found(self):
        self.commit(files.configuration(), files.bootstrap(self.cluster))
        return self

    def append(self, *batches):
        if self._active is None:
            self._active = self.folder / f"{self.end}-{self.term}-v1.log"
            self._segments[self._active] = []
            self._active.touch()
            os.truncate(self._active, _PREALLOCATED)
        held = self._segments[self._active]
        start = sum(len(written.data) for written in held) // _PAGE * _PAGE
        for data in batches:
            self.log.append(Written(self.end, self.term, files.at_offset(data, self.end)))
            held.append(self.log[-1])
        content = b"".join(written.data for written in held)
        content += bytes(-len(content) % _PAGE)
        edges = sorted({start, *range(start - start % _CHUNK + _CHUNK, len(content), _CHUNK), len(content)})
        writes = list(zip(edges, edges[1:], strict=False))  # noqa: RUF007
        self._chance.shuffle(writes)
        with self._active.open("r+b", buffering=0) as file:
            for low, high in writes:
                os.pwrite(file.fileno(), content[low:high], low)
                self.between_writes()

    def commit(self, *batches):
        if batches:
            self.append(*batches)
        self.committed = self.end
        self.put({files.LAST_APPLIED: files.int64(self.end - 1)})

    def roll(self):
        if self._active:
            os.truncate(self._active, sum(len(written.data) for written in self._segments[self._active]))
        self._active = None

    def elect(self):
        """A new leader: what was not committed is truncated, and its term begins."""
        self.roll()
        self.log = self.committed_log
        for path, held in reversed(list(self._segments.items())):
            held[:] = [written for written in held if written.end <= self.committed]
            os.truncate(path, sum(len(written.data) for written in held))
            if not held:
                path.unlink()
                del self._segments[path]
        self.term += 1
        self.put({files.VOTE: files.int64(self.term)})

    def snapshot(self, state=b"state", keep_segments=False):
        """Segments that it wholly covers go at once, even the active one."""
        end = self.committed
        data = files.controller_snapshot(end, self.committed_log[-1].term, self.cluster, state)
        self.snapshots[end] = data
        partial = self.folder / "snapshot.partial.1.abcd"
        partial.write_bytes(data)
        partial.rename(self.folder / "snapshot")
        self.put({files.LOG_START: files.int64(end)})
        for path, held in list(self._segments.items()):
            if held[-1].end <= end and not keep_segments:
                path.unlink()
                del self._segments[path]
                self._active = None if path == self._active else self._active

    def put(self, changes):
        with self.kvstore.open("ab") as file:
            file.write(files.kvstore_batch(changes, self._kvstore_end))
        self._kvstore_end += len(changes)

    def locate(self, offset):
        """The file that holds a batch, and its position there."""
        for path, held in self._segments.items():
            if held[0].offset <= offset < held[-1].end:
                return path, sum(len(written.data) for written in held if written.end <= offset)
        raise LookupError(offset)


class Admin:
    """A `Node`'s admin API. `replies` overrides a path with (status, body), or a function for that."""

    STATUS = "/v1/debug/controller_status"
    REPLICAS = "/v1/debug/partition/redpanda/controller/0"
    LEADERSHIP = "/v1/partitions/redpanda/controller/0"
    BROKER = "/v1/debug/broker_uuid"

    def __init__(self, node, login=None, tls=None, port=0):
        self.node, self.login, self.replies, self.asked = node, login, {}, []
        self._server = ThreadingHTTPServer(("127.0.0.1", port), self._handler())
        self._server.handle_error = lambda *_: None  # clients are killed in mid-request
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @staticmethod
    def replicas(end, term, is_leader=True):
        state = {"node_id": 9, "term": term, "commit_index": end - 1, "is_leader": is_leader}
        return 200, {"replicas": [{"raft_state": state}]}

    def _reply(self, path, authorization):
        node = self.node
        self.asked.append(path)
        if self.login and authorization != "Basic " + base64.b64encode(self.login.encode()).decode():
            return 401, {"message": "Unauthorized"}
        if override := self.replies.get(path):
            return override() if callable(override) else override
        return {
            self.STATUS: (200, {"committed_index": node.committed - 1 if node.committed else -(2**63)}),
            "/v1/cluster/uuid": (200, {"cluster_uuid": node.cluster}),
            self.BROKER: (200, {"node_uuid": files.node_uuid(node.node_id), "node_id": node.node_id}),
            self.LEADERSHIP: (200, {"leader_id": 9}),
            self.REPLICAS: self.replicas(node.committed, node.term),
        }.get(path, (404, {"message": "Not found"}))

    def _handler(self):
        reply = self._reply

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def do_GET(self):
                status, body = reply(self.path, self.headers["Authorization"])
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                if status == 307:
                    self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        return Handler
